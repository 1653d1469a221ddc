//! A wait state, and the list in which each matcher collects them.

use crate::trace::{Call, Operation, Span};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    LateSender,
    LateReceiver,
    Barrier,
    AllToAll,
    LateBroadcast,
    EarlyReduce,
    EarlyScan,
    Neighbours,
    /// In a call that creates a communicator or a window, or frees a window.
    Creation,
    Fence,
    LatePost,
    EarlyWait,
    LockContention,
    File,
    TeamBarrier,
    /// An OpenMP thread is outside all parallel regions.
    IdleThread,
    /// For a mutex, an OpenMP lock or a critical section.
    ThreadLock,
    /// The host waits for a kernel or a copy.
    Gpu,
    /// None of a GPU's streams has work. The wait is that of the stream that gets work next.
    IdleGpu,
    /// A stream has no work, but another one of its GPU has. That costs nothing by itself, and has no row in the report.
    IdleStream,
    /// A wait in `MPI_Finalize`. It has no row of its own in the report, but it has a root cause, and it leads the
    /// critical path to the last rank to arrive.
    Finalize,
}

/// The call that was entered late.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cause {
    /// When that was. It is after the wait's end if the thread went on to wait in another poll.
    pub arrival: i64,
    pub location: u32,
    /// `NONE` if an idle thread or GPU waits for its process to end, or for a call that the archive lacks.
    pub path: u32,
}

/// A wait ends when the call that causes it is entered, or at the latest when the waiting call returns.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Wait {
    pub start: i64,
    pub end: i64,
    /// The waiting call. An idle thread has `NONE`.
    pub path: u32,
    pub cause: Cause,
    pub kind: Kind,
    /// As in `Call`.
    pub is_small: bool,
    /// After this time the call can get no further wait.
    pub returned: i64,
}

impl Wait {
    pub fn length(&self) -> i64 {
        self.end - self.start
    }

    /// What is charged to its causes, apart from the later waits that it causes itself.
    pub fn cost(&self) -> i64 {
        if self.kind == Kind::IdleStream { 0 } else { self.length() }
    }
}

/// A location, and one of its calls.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub location: u32,
    pub call: &'a Call,
}

impl<'a> Site<'a> {
    pub fn posting<T>(operation: &'a Operation<T>) -> Self {
        Self { location: operation.location, call: &operation.posted }
    }

    pub fn completing<T>(operation: &'a Operation<T>) -> Self {
        Self { location: operation.location, call: &operation.completed }
    }

    pub fn cause(self) -> Cause {
        Cause { arrival: self.call.start, location: self.location, path: self.call.path }
    }
}

/// What has been found out about one location. A call may have several waits here that overlap.
#[derive(Default, Serialize, Deserialize)]
pub struct Lost {
    pub waits: Vec<Wait>,
    /// The times at which it was synchronised with a whole group. All members have the same time.
    pub synchronised: Vec<i64>,
}

/// What one matcher has found, by location.
#[derive(Default)]
pub struct Found(pub FxHashMap<u32, Lost>);

impl Found {
    /// For a call that cannot return before `cause` is entered. The polls that led to the call wait too.
    #[inline]
    pub(super) fn add(&mut self, kind: Kind, waiter: Site<'_>, cause: Site<'_>) {
        if waiter.call.exists() && cause.call.exists() {
            self.add_span(kind, waiter, cause.cause(), (waiter.call.start, cause.call.start.min(waiter.call.end)));
            self.add_polling(kind, waiter, cause);
        }
    }

    /// For a call that may or may not depend on `cause`. If it returned before `cause` was entered, it did not.
    #[inline]
    pub(super) fn add_unless_returned(&mut self, kind: Kind, waiter: Site<'_>, cause: Site<'_>) {
        if cause.call.start < waiter.call.end {
            self.add(kind, waiter, cause);
        }
    }

    /// Adds only the waits in the polls or the probe that led to `site`.
    #[inline]
    pub(super) fn add_polling(&mut self, kind: Kind, site: Site<'_>, cause: Site<'_>) {
        for poll in site.call.polls.iter().flat_map(|polls| polls.iter()) {
            let call = &Call { end: site.call.end, path: poll.path, ..Call::NONE };
            self.add_span(kind, Site { call, ..site }, cause.cause(), (poll.start, cause.call.start.min(poll.end)));
        }
    }

    #[inline(always)]
    pub(super) fn add_span(&mut self, kind: Kind, Site { location, call }: Site<'_>, cause: Cause, (start, end): Span) {
        if start < end {
            let returned = if call.exists() { call.end } else { end };
            let lost = match self.0.get_mut(&location) {
                Some(lost) => lost,
                None => self.0.entry(location).or_default(),
            };
            lost.waits.push(Wait { start, end, path: call.path, cause, kind, is_small: call.is_small, returned });
        }
    }

    /// Notes that those of the calls that had not returned by `time` were synchronised then.
    pub(super) fn synchronise<'a>(&mut self, sites: impl Iterator<Item = Site<'a>>, time: i64) {
        for site in sites.filter(|site| site.call.exists() && site.call.end >= time) {
            self.0.entry(site.location).or_default().synchronised.push(time);
        }
    }
}
