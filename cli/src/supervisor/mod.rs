//! The supervisor: the rtrace process that is the job's parent. It passes signals on to the job, and stops and exits as
//! the job does, so that a shell or a launcher sees no difference.

pub mod job;
mod orphans;
pub mod signal_monitor;
pub mod signals;
mod wait;

pub use orphans::Orphans;
pub use wait::{exit_code, wait_for};
