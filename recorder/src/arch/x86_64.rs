//! x86-64 with the System V ABI.

use libc::c_long;
use nix::unistd::Pid;
use rtrace_binary::elf::KnownRegisters;

/// DWARF's number for `rsp`.
pub const STACK_POINTER: usize = 7;
/// DWARF's number for `rbp`.
pub const FRAME_POINTER: usize = 6;
/// DWARF's number for `rip`.
pub const INSTRUCTION_POINTER: usize = 16;
/// How many integer arguments are passed in registers.
pub const ARGUMENT_REGISTERS: usize = 6;
/// DWARF's numbers for the first three of those.
pub const FIRST_ARGUMENTS: [usize; 3] = [5, 4, 1];
/// How many hardware breakpoints a thread can have.
pub const HARDWARE_BREAKPOINTS: usize = 4;
/// Debian's folder for this processor's libraries.
pub const MULTIARCH_FOLDER: &str = "/usr/lib/x86_64-linux-gnu";
/// The kernel's name for the clock source that reads the cycle counter.
pub const CYCLE_COUNTER_CLOCK_SOURCE: &str = "tsc";

/// In the trampoline of a return probe, the stack pointer lies this far below that of the caller: the trampoline pushes
/// three registers before its system call.
pub const PROBE_PAGE_DEPTHS: &[u64] = &[0, 24, 16, 8];
/// The system calls that wait for descriptors, each with the position of the argument that counts those.
pub const POLLING_CALLS: [(c_long, Option<usize>); 7] = [
    (libc::SYS_poll, Some(1)),
    (libc::SYS_ppoll, Some(1)),
    (libc::SYS_select, Some(0)),
    (libc::SYS_pselect6, Some(0)),
    (libc::SYS_epoll_wait, None),
    (libc::SYS_epoll_pwait, None),
    (libc::SYS_epoll_pwait2, None),
];

/// The register in which a call leaves the return address.
pub const LINK_REGISTER: Option<usize> = None;
/// Whether a frame pointer always points to the two words below the caller's stack pointer.
pub const IS_FRAME_RECORD_AT_TOP: bool = true;
/// How a USDT note writes these two operands.
pub const USDT_MINUS_ONE: &str = "$-1";
pub const USDT_STACK_POINTER: &str = "rsp";

/// The value that a frame's base register has, if the frame has its return address at `slot`.
pub fn base_for(slot: u64, to_top: i64) -> Option<u64> {
    slot.checked_add_signed(size_of::<u64>() as i64 - to_top)
}

/// Restores what a trampoline has saved in the `depth` bytes below the stack pointer.
pub fn restore_after_hook(_: &mut KnownRegisters, _depth: u64, _read: impl FnOnce(u64) -> Option<u64>) {}

pub fn has_shadow_stacks(pid: Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().any(|line| line.starts_with("x86_Thread_features:") && line.contains("shstk"))
}

/// If `words` are the part of a signal's saved context from the stack pointer on, returns that stack pointer and the
/// index of the instruction pointer. They are followed by the flags, and by the segment selectors of 64-bit user code.
pub fn saved_context(words: &[u64]) -> Option<(u64, usize)> {
    let &[stack_pointer, _, flags, segments] = words.first_chunk()?;
    (segments & 0xffff_ffff_ffff == 0x33 && flags >> 32 == 0 && flags & 2 != 0).then_some((stack_pointer, 1))
}
