//! All that the helper knows of the processor: its registers, instructions and system call numbers.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "aarch64")]
mod aarch64_calls;
#[cfg(target_arch = "aarch64")]
mod aarch64_restarts;
#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
mod x86_64_calls;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// The kernel ignores a signal stack whose flags are invalid, and so keeps the thread's own.
const INVALID_STACK_FLAGS: u64 = 0x7777;
