//! A wait state, and the list in which each search collects them.

use crate::trace::{NONE, Trace, Visit};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// A wait in `MPI_Finalize`. It has no row of its own in the report, but it has a root cause, and it leads the
    /// critical path to the last rank to arrive.
    Finalize,
}

/// A wait ends when the call that causes it is entered, or at the latest when the waiting call returns.
#[derive(Clone, Copy)]
pub struct Wait {
    pub end: i64,
    pub length: i64,
    /// The waiting call, as an index into its location's states. An idle thread has `NONE`.
    pub state: u32,
    /// The call that was entered late. Its state is `NONE` if an idle thread waits for its process to end.
    pub cause: Visit,
    pub kind: Kind,
}

impl Wait {
    pub fn start(&self) -> i64 {
        self.end - self.length
    }

    /// When the late call was entered. That is after `end` if the thread went on to wait in another poll.
    pub fn arrival(&self, trace: &Trace) -> i64 {
        if self.cause.state == NONE { self.end } else { trace.state(self.cause).start }
    }
}

/// What one search has found, by location. A call may have several waits here that overlap.
pub struct Found<'a> {
    pub trace: &'a Trace,
    pub waits: FxHashMap<u32, Vec<Wait>>,
    /// The times at which a location was synchronised with a whole group. All members have the same time.
    pub synchronised: FxHashMap<u32, Vec<i64>>,
}

impl<'a> Found<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, waits: FxHashMap::default(), synchronised: FxHashMap::default() }
    }

    /// For a call that cannot return before `cause` is entered. The polls that led to the call wait too.
    #[inline]
    pub fn add(&mut self, kind: Kind, waiter: Visit, cause: Visit) {
        if waiter.state != NONE && cause.state != NONE {
            let (call, arrival) = (self.trace.state(waiter), self.trace.state(cause).start);
            self.add_span(kind, waiter, cause, (call.start, arrival.min(call.end)));
            self.add_polling(kind, waiter, cause);
        }
    }

    /// For a call that may or may not depend on `cause`. If it returned before `cause` was entered, it did not.
    #[inline]
    pub fn add_unless_returned(&mut self, kind: Kind, waiter: Visit, cause: Visit) {
        if waiter.state != NONE && cause.state != NONE && self.trace.state(cause).start < self.trace.state(waiter).end {
            self.add(kind, waiter, cause);
        }
    }

    /// Adds only the waits in the polls or the probe that led to `call`.
    #[inline]
    pub fn add_polling(&mut self, kind: Kind, call: Visit, cause: Visit) {
        let trace = self.trace;
        for polling in trace.timelines[call.location as usize].polling.get(&call.state).into_iter().flatten() {
            let span = (polling.start, trace.state(cause).start.min(polling.end));
            self.add_span(kind, Visit { state: polling.state, ..call }, cause, span);
        }
    }

    #[inline]
    pub fn add_span(&mut self, kind: Kind, waiter: Visit, cause: Visit, (start, end): (i64, i64)) {
        if start < end {
            let wait = Wait { end, length: end - start, state: waiter.state, cause, kind };
            self.waits.entry(waiter.location).or_default().push(wait);
        }
    }

    /// Notes that those of the `calls` that had not returned by `time` were synchronised then.
    pub fn synchronise(&mut self, calls: impl Iterator<Item = Visit>, time: i64) {
        for call in calls.filter(|&call| call.state != NONE && self.trace.state(call).end >= time) {
            self.synchronised.entry(call.location).or_default().push(time);
        }
    }
}
