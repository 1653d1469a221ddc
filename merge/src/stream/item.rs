//! The unit in which a thread's events are read.

use crate::call::{Call, Moment};
use rtrace_spool::Event;

pub enum Item<'a> {
    /// An MPI call, with all events from its Enter to its Leave.
    Call(&'a Call),
    /// A user event, `Event::Polls` at its first poll, or `Event::Lost` at the end of the gap.
    Event(Event<'a>, Moment<'a>),
    /// The thread has no more events.
    Done,
}
