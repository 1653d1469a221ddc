//! x86-64 with the System V ABI.

use libc::c_long;
use nix::unistd::Pid;
use rtrace_binary::{arch::register_number, elf::KnownRegisters};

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

const RETURN_ADDRESS_BYTES: u64 = 8;
const REGISTER_NUMBER_BITS: u32 = 4;

/// Where a call has stored its return address, given the caller's stack pointer.
pub fn return_address_slot(caller_stack_pointer: u64) -> u64 {
    caller_stack_pointer.wrapping_sub(RETURN_ADDRESS_BYTES)
}

/// The caller's stack pointer, given where a call has stored its return address.
pub fn frame_top(slot: u64) -> u64 {
    slot.wrapping_add(RETURN_ADDRESS_BYTES)
}

/// The frame pointer of a function whose return address is at `slot`.
pub fn frame_pointer_for(slot: u64) -> u64 {
    slot.wrapping_sub(size_of::<u64>() as u64)
}

/// Unwinds a frame that has no unwind table, assuming that it has a frame pointer.
pub fn caller_by_frame_pointer(
    own: &KnownRegisters,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<KnownRegisters> {
    let (frame, mut caller) = (own[FRAME_POINTER].filter(|&frame| Some(frame) >= own[STACK_POINTER])?, [None; _]);
    let slot = frame.checked_add(size_of::<u64>() as u64)?;
    (caller[FRAME_POINTER], caller[INSTRUCTION_POINTER]) = (read(frame), Some(read(slot).filter(|&to| to != 0)?));
    caller[STACK_POINTER] = Some(frame_top(slot));
    Some(caller)
}

/// Packs the registers of a USDT argument list, such as `8@%rdi 8@%rsi`, for a probe's cookie. The first argument gets
/// the lowest bits. `None` if an argument is not in a register.
pub fn annotation_registers(arguments: &str) -> Option<u32> {
    // A length of -1 means that the name ends at its NUL. So does any huge length, such as the stack pointer's value.
    let number = |operand| register_number(if operand == "$-1" { "rsp" } else { operand });
    let numbers = arguments.split_whitespace().map(|argument| number(argument.split_once('@')?.1));
    numbers.rev().try_fold(0, |all, one| Some(all << REGISTER_NUMBER_BITS | one?))
}

/// The byte with which the kernel replaces a probed instruction.
pub const BREAKPOINT: u8 = 0xcc;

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

/// System calls that a ptrace stop can end early, with a partial result or an `EINTR` that cannot be hidden.
pub const FRAGILE_CALLS: [c_long; 14] = [
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_recvmmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_vmsplice,
    libc::SYS_connect,
    libc::SYS_readv,
    libc::SYS_io_uring_enter,
    libc::SYS_io_getevents,
    libc::SYS_ioctl,
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_needs_its_arguments_in_registers() {
        assert_eq!(annotation_registers("8@%rdi 8@%rsi"), Some(0x67));
        assert_eq!(annotation_registers("8@%rdi -8@$-1"), Some(0x47));
        assert_eq!(annotation_registers("8@-16(%rbp)"), None);
    }
}
