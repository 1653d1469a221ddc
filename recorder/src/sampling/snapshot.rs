//! A copy of a thread's registers and of the top of its stack.

use rtrace_binary::elf::KnownRegisters;

pub struct Snapshot<'a> {
    pub time: u64,
    pub registers: KnownRegisters,
    /// The bytes from the stack pointer upwards.
    pub stack: &'a [u8],
}

/// What a ring of samples delivers.
pub enum Delivery<'a> {
    /// The snapshot stands for this many nanoseconds of CPU time.
    Sample(&'a Snapshot<'a>, u64),
    /// The thread has run in the kernel for so long, where it could not be sampled.
    InKernel {
        time: u64,
        nanoseconds: u64,
    },
    /// The process has mapped code.
    Mapped,
    Lost(u64),
}
