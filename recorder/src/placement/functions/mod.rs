//! Places all probes except those on MPI calls: on functions, annotations, OpenMP and runtimes, and the supporting
//! probes on unwinding and on `pthread_join`.
//!
//! Each process has links of its own, unless it has mapped a shared copy, whose links apply to all processes.
//! In a process with the preloaded library, a probe can be a patch instead.

mod callers;
mod code;
mod context;
mod files;
mod hooks;
mod link_set;
mod linker;
mod links;
mod patches;
mod probes;
mod traits;
mod watches;

pub use context::FunctionContext;
pub use probes::FunctionProbes;
