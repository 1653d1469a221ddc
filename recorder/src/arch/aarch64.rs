//! AArch64. `x86_64.rs` says what each name is for.

use libc::c_long;
use nix::unistd::Pid;
use rtrace_binary::elf::KnownRegisters;

pub const FRAME_POINTER: usize = 29;
pub const LINK_REGISTER: Option<usize> = Some(30);
pub const STACK_POINTER: usize = 31;
pub const INSTRUCTION_POINTER: usize = 32;
pub const ARGUMENT_REGISTERS: usize = 8;
pub const FIRST_ARGUMENTS: [usize; 3] = [0, 1, 2];
/// Most processors have six, and the architecture allows as few as two.
pub const HARDWARE_BREAKPOINTS: usize = 4;
pub const MULTIARCH_FOLDER: &str = "/usr/lib/aarch64-linux-gnu";
pub const CYCLE_COUNTER_CLOCK_SOURCE: &str = "arch_sys_counter";
pub const PROBE_PAGE_DEPTHS: &[u64] = &[0];
pub const POLLING_CALLS: [(c_long, Option<usize>); 4] = [
    (libc::SYS_ppoll, Some(1)),
    (libc::SYS_pselect6, Some(0)),
    (libc::SYS_epoll_pwait, None),
    (libc::SYS_epoll_pwait2, None),
];
/// GCC puts the frame record below the function's variables, and clang above.
pub const IS_FRAME_RECORD_AT_TOP: bool = false;
pub const USDT_MINUS_ONE: &str = "-1";
pub const USDT_STACK_POINTER: &str = "sp";

/// The value that a frame's base register has, if the frame has its return address at `slot`.
pub fn base_for(slot: u64, _to_top: i64) -> Option<u64> {
    slot.checked_sub(size_of::<u64>() as u64)
}

/// A hook keeps the link register in the highest word that it adds to the stack.
pub fn restore_after_hook(registers: &mut KnownRegisters, depth: u64, read: impl FnOnce(u64) -> Option<u64>) {
    if let Some((link, stack_pointer)) = LINK_REGISTER.zip(registers[STACK_POINTER]).filter(|_| depth > 0) {
        registers[link] = read(stack_pointer.wrapping_sub(size_of::<u64>() as u64));
    }
}

/// No thread is ever moved into a trampoline, so patches need not know.
pub fn has_shadow_stacks(_: Pid) -> bool {
    false
}

/// No patch moves a thread, so no saved context is searched for.
pub fn saved_context(_: &[u64]) -> Option<(u64, usize)> {
    None
}
