//! What a pass over a location's events receives.

use super::attributes::Attributes;
use crate::trace::{CallPath, FileCall, LockWait, Operation, Region, Sample, Span, Visit, What};

pub enum Note {
    /// The latest task depends on the task with this id.
    Predecessor(u64),
    /// The tracer did not see a region's entry or exit.
    Inferred,
    /// The tracer flushes its buffers for this many nanoseconds.
    Flush(i64),
    /// A call has handled only small messages.
    SmallCall(Span),
    /// A call on a file has returned.
    File(FileCall),
    /// A wait for a lock has ended, or has been sampled.
    LockWait(LockWait),
}

/// Times never decrease, even if the timestamps do.
#[allow(unused_variables, reason = "the names document the parameters")]
pub trait Sink {
    /// Is asked before each event. If it says no, the event stays unread.
    fn takes_event(&mut self, time: i64) -> bool;

    /// The number of a call path.
    fn path(&mut self, path: CallPath) -> u32;

    #[inline]
    fn enter(&mut self, time: i64, path: u32, region: &Region, attributes: &Attributes) {}

    /// `outer` is the call path that the thread returns to, or `NONE`.
    #[inline]
    fn leave(&mut self, visit: Visit, outer: u32, region: &Region) {}

    /// Receives each operation once, when it is complete or the events have ended. `events` of the location lie
    /// between that and its posting.
    #[inline]
    fn operation(&mut self, operation: Operation<What>, events: u64) {}

    fn sample(&mut self, sample: Sample) {}

    /// A counter's value. It comes just before the Enter or Leave that it belongs to.
    fn value(&mut self, time: i64, counter: u32, value: f64, path: u32) {}

    #[inline]
    fn note(&mut self, time: i64, note: Note) {}
}
