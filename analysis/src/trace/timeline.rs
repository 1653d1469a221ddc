//! The events of one location, as flat lists that refer to each other by index.

use super::index::NONE;
use rtrace_otf2::{CollectiveOp, CommRef, FileRef, GroupRef, WindowRef};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// How much of the counters to keep in memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Keeps only the peak and the last value of each counter.
    Summary,
    /// Keeps every value, as the exports need.
    Samples,
}

/// One visit to a region, from its Enter to its Leave.
#[derive(Clone, Copy)]
pub struct State {
    pub start: i64,
    pub end: i64,
    pub path: u32,
    /// The enclosing state, or `NONE`.
    pub parent: u32,
}

/// One end of a message: a send or a receive.
#[derive(Clone, Copy)]
pub struct MessageEnd {
    pub time: i64,
    pub bytes: u64,
    /// The process at the other end. It is `NONE` for a cancelled request, and for a receive that never completed.
    pub peer: u32,
    pub comm: CommRef,
    pub tag: u32,
    /// The states of the calls that posted and completed the operation, or `NONE`. They are equal for a blocking call.
    pub posted: u32,
    pub completed: u32,
    /// An index into `Timeline::kinds`, or `NONE`.
    pub kind: u32,
}

/// The members of a scope make its collective calls in the same order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope {
    Comm(CommRef),
    /// These have a scope of their own, because persistent collectives need not be started in order.
    NonBlocking(CommRef),
    Window(WindowRef),
    File(FileRef, CommRef),
}

/// One thread's part in a collective operation.
#[derive(Clone, Copy)]
pub struct Collective {
    /// The states of the calls that started and completed the operation. They are equal for a blocking call.
    pub posted: u32,
    pub completed: u32,
    pub scope: Scope,
    pub operation: CollectiveOp,
    pub is_root: bool,
}

/// A call of `MPI_Win_post`, `start`, `complete`, `wait` or `test`.
pub struct GroupSync {
    pub state: u32,
    pub window: WindowRef,
    pub group: GroupRef,
}

/// The time from a lock on a window to its unlock.
pub struct LockEpoch {
    pub window: WindowRef,
    /// A rank in the window, or `NONE` for all of them.
    pub target: u32,
    pub is_exclusive: bool,
    /// The states of the two calls.
    pub lock: u32,
    pub unlock: u32,
}

/// A stretch of time that a thread spent in a probe, or in unsuccessful polls with no pause between them.
#[derive(Clone, Copy)]
pub struct Polling {
    /// The first of the calls.
    pub state: u32,
    pub start: i64,
    pub end: i64,
}

/// A visit to a task region. `predecessors` are task ids.
pub struct TaskRun {
    pub state: u32,
    pub id: Option<u64>,
    pub submit_order: Option<u64>,
    pub predecessors: Vec<u64>,
    pub iterations: u64,
    pub iteration_time: i64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SampleKind {
    Running,
    /// The thread slept for a reason of its own, such as a timer or a file.
    Blocked,
    /// The thread slept until another thread or process would act.
    Waiting,
}

impl SampleKind {
    pub const ALL: [Self; 3] = [Self::Running, Self::Blocked, Self::Waiting];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Waiting => "waiting",
        }
    }
}

/// A call-stack sample.
#[derive(Clone, Copy)]
pub struct Sample {
    pub time: i64,
    /// The nanoseconds that the sample stands for.
    pub length: u32,
    /// An index into `Stacks::contexts`.
    pub context: u32,
    /// The innermost state around the sample, or `NONE`.
    pub state: u32,
    pub kind: SampleKind,
}

impl Sample {
    pub fn seconds(&self) -> f64 {
        f64::from(self.length) / 1e9
    }
}

/// The values of one counter. `samples` is filled only with `Detail::Samples`.
#[derive(Default)]
pub struct Series {
    pub count: u64,
    pub peak: f64,
    pub last: f64,
    pub samples: Vec<(i64, f64)>,
}

/// The sums over all visits to one call path.
#[derive(Clone, Copy, Default)]
pub struct PathTotal {
    pub path: u32,
    pub calls: u64,
    pub inclusive: i64,
    pub exclusive: i64,
}

#[derive(Default)]
pub struct Timeline {
    /// The times of its first and last events.
    pub span: Option<(i64, i64)>,
    pub events: u64,
    /// Sorted by start, so a parent comes before its children.
    pub states: Vec<State>,
    pub totals: Vec<PathTotal>,
    /// Sends and receives are each in the order of posting.
    pub sends: Vec<MessageEnd>,
    pub receives: Vec<MessageEnd>,
    /// The distinct pairs of `MessageKind` and `MessageRole` attributes, as string ids.
    pub kinds: indexmap::IndexSet<(u32, u32)>,
    pub collectives: Vec<Collective>,
    pub group_syncs: Vec<GroupSync>,
    pub locks: Vec<LockEpoch>,
    /// For the state of a call, the polls or the probe in which the thread waited before it made that call.
    pub polling: FxHashMap<u32, Vec<Polling>>,
    pub tasks: Vec<TaskRun>,
    pub samples: Vec<Sample>,
    pub counters: BTreeMap<u32, Series>,
    /// How much each counter has grown directly in each region, by region and counter.
    pub counted: FxHashMap<(u32, u32), f64>,
    /// The number of events that the tracer reported as lost.
    pub lost: u64,
    /// The number of region entries and exits that the tracer did not see.
    pub inferred: u64,
    /// The time that the tracer spent flushing its buffers.
    pub flushing: i64,
}

impl Timeline {
    /// The call path of a sample's state, or `NONE`.
    pub fn path_at(&self, sample: &Sample) -> u32 {
        self.states.get(sample.state as usize).map_or(NONE, |state| state.path)
    }

    /// Replaces each call path number `n` by `numbers[n]`.
    pub(super) fn renumber(&mut self, numbers: &[u32]) {
        self.states.iter_mut().for_each(|state| state.path = numbers[state.path as usize]);
        self.totals.iter_mut().zip(numbers).for_each(|(total, &path)| total.path = path);
    }
}
