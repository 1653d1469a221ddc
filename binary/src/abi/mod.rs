//! The constants of the processor's ELF and DWARF conventions. Each processor has a file here that defines the same
//! names, and a folder in `arch`.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
compile_error!("rtrace runs on Linux on x86-64 and AArch64 only");
