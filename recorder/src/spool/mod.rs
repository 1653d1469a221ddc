//! Writes the spool, within the limits of `--max-size` and of the disk.

mod disk_space;
mod expiry;
mod stalls;
mod writer;

pub use expiry::{Extent, Last};
pub use stalls::Stalls;
pub use writer::SpoolWriter;
