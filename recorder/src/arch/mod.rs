//! What the recorder must know about the processor, apart from machine code, which `rtrace_binary::code` reads.
//! Each processor has a file that exports the same names.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod frames;
mod ordering;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use frames::{caller_by_frame_pointer, frame_pointer_for, return_address_slot};
pub use ordering::{READ_SHARED, SYNC_SHARED, WRITE_SHARED, acquire_fence, release_fence};
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
