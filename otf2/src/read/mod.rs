//! Reads the archive of any tracer. Each error names the file that caused it.

mod crash;
mod damage;
mod definitions;
mod events;
mod ffi;
mod reader;

pub use crash::exit_on_crash;
pub use damage::Error;
pub use definitions::Definition;
pub use events::{Attributes, Envelope, Event, Values};
pub use reader::Reader;
