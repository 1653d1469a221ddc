//! The sums over one location's events in the selected time. Only `tasks` grows with their number.

use super::{
    files::{FileKey, FileSum},
    index::NONE,
    locks::{LockKey, LockSum},
    operation::Scope,
    sample::{Sample, SampleSum},
    span::{Span, Visit},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The sums over all visits to one call path.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct PathTotal {
    pub path: u32,
    pub calls: u64,
    pub inclusive: i64,
    pub exclusive: i64,
    pub longest: Span,
}

/// A visit to a task region. `predecessors` are task ids.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskRun {
    pub visit: Visit,
    /// Counts the location's tasks, also those before the selected time.
    pub nth: u64,
    pub id: Option<u64>,
    pub submit_order: Option<u64>,
    pub submitted: Option<i64>,
    /// The iteration of the program's outer loop that has submitted it.
    pub outer_iteration: Option<u64>,
    pub predecessors: Vec<u64>,
    pub iterations: u64,
    pub iteration_time: i64,
}

/// The values of one counter.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Series {
    pub count: u64,
    pub peak: f64,
    pub last: f64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sent {
    pub messages: u64,
    pub bytes: u64,
}

impl Sent {
    #[inline]
    pub fn add(&mut self, other: Self) {
        (self.messages, self.bytes) = (self.messages + other.messages, self.bytes.saturating_add(other.bytes));
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    /// The times of its first and last events.
    pub span: Option<Span>,
    pub events: u64,
    pub totals: Vec<PathTotal>,
    pub tasks: Vec<TaskRun>,

    pub files: Vec<(FileKey, FileSum)>,
    pub lock_waits: Vec<(LockKey, LockSum)>,
    /// A limited number of times at which it has waited for a lock, evenly spread over all that waiting.
    pub lock_moments: Vec<(LockKey, i64)>,

    pub samples: Vec<SampleSum>,
    /// A limited number of samples in time order, which stand for all of them.
    pub thinned_samples: Vec<Sample>,
    /// The time outside all regions that the samples could have covered.
    pub untraced_while_sampled: i64,

    pub counters: BTreeMap<u32, Series>,
    /// How much each counter has grown directly in each region, by region and counter.
    pub counted: BTreeMap<(u32, u32), f64>,

    /// By the receiving process, by the power of two that is the size class, and by the string id of the kind.
    pub sent_to: BTreeMap<u32, Sent>,
    pub sent_by_size: Vec<Sent>,
    pub sent_by_kind: BTreeMap<u32, u64>,
    /// The time in calls that handle only small messages.
    pub small_message_time: i64,
    /// The number of sends, receives and collectives on communicators.
    pub mpi_records: u64,

    /// The number of events that the tracer reported as lost.
    pub lost: u64,
    /// The number of region entries and exits that the tracer did not see.
    pub inferred: u64,
    /// The time that the tracer spent flushing its buffers.
    pub flushing: i64,

    /// The fields from here on are for the whole run, whatever is selected. This is the location's `MPI_Init`, or else
    /// its first session's.
    pub init: Option<Visit>,
    /// The time from its first event to its last.
    pub whole_length: i64,
    /// Its `MPI_Finalize`, or else its last session's.
    pub finalize: Option<Visit>,
    /// When it posted its last send, completed its last receive, and last synchronised with a group on a window.
    pub last_send: Option<i64>,
    pub last_receive: Option<i64>,
    pub last_group_sync: Option<i64>,
    pub collectives: BTreeMap<Scope, u64>,
    /// The times of every so many events, from which the windows of the replay are chosen.
    pub marks: Vec<i64>,
}

impl Summary {
    /// Replaces each call path number `n` by `numbers[n]`.
    pub fn renumber(&mut self, numbers: &[u32]) {
        let visits = self.tasks.iter_mut().map(|task| &mut task.visit).chain(&mut self.init).chain(&mut self.finalize);
        (visits.map(|visit| &mut visit.path))
            .chain(self.totals.iter_mut().map(|total| &mut total.path))
            .chain(self.files.iter_mut().map(|(_, sum)| &mut sum.longest.path))
            .chain(self.lock_waits.iter_mut().map(|(_, sum)| &mut sum.longest.path))
            .chain(self.samples.iter_mut().map(|sum| &mut sum.path))
            .chain(self.thinned_samples.iter_mut().map(|sample| &mut sample.path))
            .for_each(|path| *path = numbers.get(*path as usize).copied().unwrap_or(NONE));
    }
}
