//! An archive in memory. Times are in nanoseconds. Processes, locations, regions and call paths have dense indices.

mod definitions;
mod index;
mod model;
mod paths;
mod read;
mod role;
mod stacks;
mod timeline;

pub use definitions::{Lifecycle, Process, RegionKind};
pub use index::NONE;
pub use model::{EndRef, Trace, Visit};
pub use paths::{CallPath, Paths};
pub use read::read;
pub use role::Role;
pub use stacks::{Context, Function, Owner, Stacks};
pub use timeline::{Collective, Detail, MessageEnd, Sample, SampleKind, Scope, State, Timeline};
