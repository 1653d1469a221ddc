//! Puts the event sources' probes into the job's processes, and takes them out again.
//!
//! `calls` handles the probes on MPI calls, and `functions` all others. `Placer` combines the two, and decides when
//! processes switch from links of their own to a shared copy of a file.

mod calls;
mod context;
mod functions;
mod placer;
mod private_copy;
mod shared_copies;

pub use context::PlacementContext;
pub use functions::{FunctionContext, FunctionProbes};
pub use placer::{Placed, Placer};
pub use private_copy::isolate_mounts;
