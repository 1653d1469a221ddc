//! Reads programs and libraries: symbols, source lines, unwind tables and machine code. It depends on no other crate of
//! rtrace.
//!
//! Imports go one way: `code` uses `arch`, that uses `elf`, and all use `abi`. Only `abi` and `arch` name a processor.

mod abi;
mod arch;
pub mod code;
pub mod elf;
mod names;

pub use names::Names;
