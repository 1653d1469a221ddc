//! Reads programs and libraries: symbols, source lines, unwind tables and machine code. It depends on no other crate of
//! rtrace.
//!
//! Imports go one way: `arch` uses `elf`, and both use `abi`. Only `abi` and `arch` name a processor.

mod abi;
pub mod arch;
pub mod elf;
mod names;

pub use names::Names;
