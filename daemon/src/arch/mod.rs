//! All that the helper knows of the processor: its registers, instructions and system call numbers.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
mod x86_64_calls;
#[cfg(target_arch = "x86_64")]
pub use {x86_64::*, x86_64_calls::*};

#[cfg(not(target_arch = "x86_64"))]
compile_error!("rtrace supports only x86-64; a port adds a module to daemon/src/arch");
