//! What sources write through: the registry of definitions, and each thread's timeline and location.

mod attributes;
mod context;
mod definitions;
mod location;
mod locks;
mod region;
mod registry;
mod timeline;
mod timelines;
mod totals;
mod visit;

pub use attributes::Attribute;
pub use context::{ProcessContext, switches};
pub use definitions::DefinitionWriter;
pub use location::{Creations, Interleaved, Location};
pub use locks::{LockAttributes, Releases};
pub use region::Region;
pub use registry::{MetricMember, Parameter, Registry, Table, find};
pub use timeline::{Observer, Timeline};
pub use timelines::Timelines;
pub use totals::{Counts, LocationTotals, ProcessTotals};
pub use visit::{Class, Visit};
