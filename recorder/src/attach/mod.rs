//! Starts tracing processes. For those that are already running, also reads the MPI state that the probes have missed.

mod blocked;
mod comms;
mod files;
mod mpich;
mod processes;

pub use processes::attach;
