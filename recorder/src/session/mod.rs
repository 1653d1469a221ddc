//! One recording, from loading the probes to closing the spool.
//!
//! The calling thread runs the event loop, which owns the event sources and the probes. Other threads drain the
//! kernel's rings and run the symbolizer. With the in-process probes, two more serve the control socket and drain the
//! thread buffers.

mod event_loop;
mod kernel;
mod recorder;

pub use recorder::{Recorder, Recording};
