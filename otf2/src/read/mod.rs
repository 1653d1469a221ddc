//! Reads the archive of any tracer. Each error names the file that caused it.

mod bytes;
mod crash;
mod damage;
mod definitions;
mod event_file;
mod events;
mod ffi;
mod files;
mod local;
mod reader;

pub use crash::exit_on_crash;
pub use damage::Error;
pub use definitions::Definition;
pub use event_file::{Cursor, EventFile};
pub use events::{Attributes, Envelope, Event, Values};
pub use files::Files;
pub use reader::Reader;
