//! What the recorder must know about the processor, apart from machine code, which `rtrace_binary::arch` reads.
//! Each processor has a file that exports the same names.

mod ordering;
#[cfg(target_arch = "x86_64")]
mod x86_64;

pub use ordering::{READ_SHARED, SYNC_SHARED, WRITE_SHARED, acquire_fence, release_fence};
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
