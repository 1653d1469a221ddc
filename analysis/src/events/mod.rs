//! Turns one location's OTF2 events into visits, samples and operations, which a [`Sink`] receives. Every pass over an
//! archive uses this. It remembers only the open regions and requests.

mod attributes;
mod files;
mod gpu;
mod in_progress;
mod locks;
mod mpi;
mod polls;
mod reader;
mod regions;
mod sink;

pub use attributes::{Attribute, Attributes};
pub use reader::Reader;
pub use sink::{Note, Sink};
