//! The thread that moves the eBPF probes' records to the spool, and what it does with them on the way.

mod budget;
mod frames;
mod observer;
mod profile;
mod rings;

pub use budget::Budget;
pub use observer::Observer;
pub use profile::Profile;
pub use rings::{Drain, FLUSH_INTERVAL, Ring, Rings};
