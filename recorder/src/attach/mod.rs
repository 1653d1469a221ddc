//! Starts tracing processes. For those that are already running, also reads the MPI state that the probes have missed.

mod blocked;
mod comms;
mod files;
mod injection;
mod library;
mod mpich;
mod objects;
mod processes;
mod safe_point;

pub use blocked::OpenCall;
pub use files::{Files, LoadedFile};
pub use library::load_library;
pub use mpich::Pool;
pub use processes::attach;
