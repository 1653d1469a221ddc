//! What is known about an archive without relating its locations to each other. Times are in nanoseconds. Processes,
//! locations, regions and call paths have dense indices.

mod definitions;
mod files;
mod gpu;
mod index;
mod locks;
mod model;
mod operation;
mod paths;
mod read;
mod role;
mod sample;
mod selection;
mod span;
mod stacks;
mod summary;

pub use definitions::{Definitions, Lifecycle, Process, Region, RegionKind};
pub use files::{Access, File, FileCall, FileKey, FileSum};
pub use gpu::{Direction, GpuCall, GpuRole, GpuWork};
pub use index::NONE;
pub use locks::{LockKey, LockSum, LockWait};
pub use model::Trace;
pub use operation::{Barrier, Call, Collective, Envelope, GroupSync, Lock, Operation, Parallel, Scope, Stealing, What};
pub use paths::{CallPath, Paths};
pub use read::{find_anchor, open};
pub use role::Role;
pub use sample::{Sample, SampleKind, SampleSum};
pub use selection::{Filter, Selection};
pub use span::{ALWAYS, Span, Visit, overlap};
pub use stacks::{Context, Function, Owner, Stacks};
pub use summary::{PathTotal, Sent, Summary, TaskRun};
