//! The constants of the processor's ELF and DWARF conventions. Each processor has a file here that defines the same
//! names, and a folder in `arch`.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("rtrace runs on Linux on x86-64 only");
