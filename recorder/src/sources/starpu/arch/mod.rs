//! What rtrace reads from StarPU's machine code. Each processor has a file here that exports the same names.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
