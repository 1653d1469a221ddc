//! Starts tracing processes. For those that are already running, also reads the MPI state that the probes have missed.

mod blocked;
mod comms;
mod files;
mod injection;
mod library;
mod mpich;
mod processes;
mod safe_point;

pub use library::load_library;
pub use processes::attach;
