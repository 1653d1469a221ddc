//! An archive in memory. Times are in nanoseconds. Processes, locations, regions and call paths have dense indices.

mod definitions;
mod index;
mod model;
mod paths;
mod read;
mod timeline;

pub use definitions::{Lifecycle, Process, RegionKind};
pub use index::NONE;
pub use model::{EndRef, Trace, Visit};
pub use read::read;
pub use timeline::{Detail, MessageEnd, State, Timeline};
