//! Reads programs and libraries: symbols, source lines, unwind tables and machine code. It knows nothing of tracing.

pub mod arch;
pub mod elf;
mod names;

pub use names::Names;
