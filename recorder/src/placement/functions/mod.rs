//! Places all probes except those on MPI calls: on functions, annotations, OpenMP and runtimes, and the supporting
//! probes on unwinding and on `pthread_join`.
//!
//! Each process has links of its own, unless it has mapped a shared copy, whose links apply to all processes.

mod callers;
mod code;
mod files;
mod hooks;
mod link_set;
mod links;
mod probes;
mod traits;
mod watches;

pub use probes::FunctionProbes;
