//! Analyses MPI libraries and their callers, for the eBPF probes and the in-process probes alike.

mod callers;
mod calls;
pub mod layouts;
mod traits;

pub use callers::{announce_caller, binding_frames};
pub use calls::{Call, Calls};
pub use traits::MpiTraits;
