//! AArch64.

#![allow(unsafe_code)]

use libc::{c_int, c_long};
use nix::{errno::Errno, sys::ptrace, unistd::Pid};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// A thread's general registers, in the order of their DWARF numbers. The last is the instruction pointer.
pub type Registers = [u64; 33];

/// The same registers, by perf's numbers.
pub const SAMPLED_REGISTERS_MASK: u64 = (1 << 33) - 1;

/// The length that the kernel wants for a hardware breakpoint on an instruction.
pub const BREAKPOINT_BYTES: u64 = 4;

/// Reorders the registers of a perf sample.
pub fn sampled_registers(in_perf_order: Registers) -> Registers {
    in_perf_order
}

/// The system call through which a function with a return probe returns.
pub const SYS_URETPROBE: Option<u32> = None;

/// Blocking system calls that only this processor has, and that have had no effect when they fail with `EINTR`.
pub const RESTARTABLE_CALLS: &[c_long] = &[];

pub(super) const SP: usize = 31;
pub(super) const PC: usize = 32;
pub(super) const INSTRUCTION_BYTES: u64 = 4;
const SYSTEM_CALL: u32 = 0xd400_0001;

/// Reads or writes a set of registers, and returns how many bytes that has.
pub(super) fn transfer(request: libc::c_uint, tid: Pid, set: c_int, bytes: &mut [u8]) -> nix::Result<usize> {
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel accesses at most `iov_len` bytes of `bytes`, and stores their number there.
    Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), set as usize, &raw mut buffer) }).map(|_| buffer.iov_len)
}

pub(super) fn is_system_call_at(tid: Pid, address: u64) -> bool {
    ptrace::read(tid, address as _).is_ok_and(|word| word as u32 == SYSTEM_CALL)
}

/// The registers of a thread in a ptrace stop.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ThreadState {
    pub(super) registers: Registers,
    pub(super) flags: u64,
}

impl ThreadState {
    pub fn read(tid: Pid) -> nix::Result<Self> {
        let mut state = Self::new_zeroed();
        transfer(libc::PTRACE_GETREGSET, tid, libc::NT_PRSTATUS, state.as_mut_bytes()).map(|_| state)
    }

    pub(super) fn write(mut self, tid: Pid) -> nix::Result<()> {
        transfer(libc::PTRACE_SETREGSET, tid, libc::NT_PRSTATUS, self.as_mut_bytes()).map(drop)
    }

    pub fn registers(&self) -> Registers {
        self.registers
    }

    pub fn redirect(mut self, tid: Pid, address: u64) -> nix::Result<()> {
        self.registers[PC] = address;
        self.write(tid)
    }
}

/// Two empty functions, for measuring what a probe costs.
pub mod empty_functions {
    /// The kernel emulates the first instruction of this function.
    // SAFETY: the function only returns.
    #[unsafe(naked)]
    pub extern "C" fn emulated() {
        std::arch::naked_asm!("ret")
    }

    /// The kernel single-steps the first instruction of this function.
    // SAFETY: the function changes only the register for results.
    #[unsafe(naked)]
    pub extern "C" fn stepped() {
        std::arch::naked_asm!("mov x0, x1", "ret")
    }
}
