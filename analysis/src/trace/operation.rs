//! Operations: the parts of a thread's events that must be matched with those of other threads. Each is complete in
//! itself, so it can be matched after the events around it are gone, or in another process.

use super::{
    gpu::{GpuCall, GpuWork},
    index::NONE,
    span::{Span, Visit},
};
use rtrace_otf2::{CollectiveOp, CommRef, FileRef, GroupRef, WindowRef};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A visit to a region in which a thread may wait.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub start: i64,
    pub end: i64,
    /// `NONE` if there is no such call.
    pub path: u32,
    /// It handles messages, and only small ones.
    pub is_small: bool,
    /// The probe, and the stretches of unsuccessful polls, in which the thread waited before it made this call.
    pub polls: Option<Arc<Vec<Visit>>>,
}

impl Call {
    pub const NONE: Self = Self { start: 0, end: 0, path: NONE, is_small: false, polls: None };

    #[inline]
    pub fn exists(&self) -> bool {
        self.path != NONE
    }

    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        (self.start, self.end, self.path) == (other.start, other.end, other.path)
    }

    pub fn renumber(&mut self, numbers: &[u32]) {
        self.path = numbers.get(self.path as usize).copied().unwrap_or(NONE);
        let polls = self.polls.iter_mut().flat_map(Arc::make_mut);
        polls.for_each(|poll| poll.path = numbers[poll.path as usize]);
    }
}

impl From<Visit> for Call {
    fn from(Visit { start, end, path }: Visit) -> Self {
        Self { start, end, path, ..Self::NONE }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Operation<T> {
    pub location: u32,
    /// A location's operations are numbered in the order of posting.
    pub number: u64,
    /// The calls that began and ended it. They are the same for a blocking call.
    pub posted: Call,
    pub completed: Call,
    pub what: T,
}

impl<T> Operation<T> {
    #[inline(always)]
    pub fn with<U>(self, what: U) -> Operation<U> {
        Operation { location: self.location, number: self.number, posted: self.posted, completed: self.completed, what }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum What {
    Send(Envelope),
    Receive(Envelope),
    Collective(Collective),
    GroupSync(GroupSync),
    Lock(Lock),
    /// The call has waited for a lock of threads, which this location has held.
    LockWait(u32),
    Barrier(Barrier),
    Parallel(Parallel),
    GpuCall(GpuCall),
    GpuWork(GpuWork),
    /// A request that was cancelled, or that never said what it was for.
    Nothing,
}

/// One end of a message.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Envelope {
    pub time: i64,
    pub bytes: u64,
    /// The process at the other end.
    pub peer: u32,
    pub comm: CommRef,
    pub tag: u32,
    /// The string id of a send's `MessageKind`, or `NONE`.
    pub kind: u32,
    pub stealing: Option<Stealing>,
}

impl Envelope {
    /// A message up to this size costs about as much as an empty one.
    pub const SMALL_BYTES: u64 = 256;
}

/// A message's part in work stealing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stealing {
    Grant,
    Refusal,
    Request,
}

/// The members of a scope make its collective calls in the same order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Scope {
    Comm(CommRef),
    /// These have a scope of their own, because persistent collectives need not be started in order.
    NonBlocking(CommRef),
    Window(WindowRef),
    File(FileRef, CommRef),
}

/// One thread's part in a collective operation.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Collective {
    pub scope: Scope,
    pub operation: CollectiveOp,
    pub is_root: bool,
}

/// A call of `MPI_Win_post`, `start`, `complete`, `wait` or `test`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct GroupSync {
    pub window: WindowRef,
    pub group: GroupRef,
}

/// A lock on one rank's part of a window. The unlock completes it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lock {
    pub window: WindowRef,
    pub target: u32,
    pub is_exclusive: bool,
}

/// A visit to an OpenMP barrier. A thread may run tasks there, and waits only between them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Barrier {
    /// The region of the parallel construct around it, or `NONE` if the recording began inside that.
    pub construct: u32,
    /// The end of the last task, or else the start of the barrier.
    pub idle_since: i64,
    /// The longest pause before a task.
    pub longest_pause: Span,
}

/// A thread's part in a parallel region, which is `posted`. `completed` is its first barrier there.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Parallel {
    pub construct: u32,
    /// No other parallel region is around it.
    pub is_outermost: bool,
}
