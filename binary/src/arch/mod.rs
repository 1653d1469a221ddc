//! Analysis of machine code. Each processor has a folder here that exports the same names, and a file in `abi`.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
