//! Writes the spool, within the limits of `--max-size` and of the disk.

mod disk_space;
mod writer;

pub use writer::SpoolWriter;
