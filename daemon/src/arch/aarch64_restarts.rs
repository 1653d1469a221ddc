//! Restarts a system call that has failed with `EINTR`. Before a thread stops, the kernel has already decided against a
//! restart and has forgotten the call, so the tracer has to move the thread back itself.

#![allow(unsafe_code)]

use super::aarch64::{INSTRUCTION_BYTES, PC, SP, ThreadState, is_system_call_at, transfer};
use libc::{PTRACE_GETREGSET, PTRACE_SETREGSET, c_long};
use nix::{errno::Errno, sys::ptrace, unistd::Pid};
use std::{cell::RefCell, collections::VecDeque};
use zerocopy::IntoBytes;

const NT_ARM_SYSTEM_CALL: i32 = 0x404;
const NO_CALL: i32 = -1;
const NUMBER: usize = 8;
const INTERRUPTED: u64 = (-libc::EINTR as i64).cast_unsigned();
const MAX_PLACES: usize = 4096;

thread_local! {
    /// Where the job's own signals have interrupted calls: the thread, and its instruction and stack pointers. When the
    /// handler has returned, the thread looks the same again, but the kernel no longer has the call's first argument.
    /// So no call is restarted there, where the job expects `EINTR` anyway.
    static HANDLED: RefCell<VecDeque<(Pid, u64, u64)>> = const { RefCell::new(VecDeque::new()) };
}

/// The first argument of a stopped thread's last system call, whose register now has the result.
///
/// The kernel keeps a copy, but shows it only in a stop at a system call, which it knows by the stop's `si_code`. So that
/// is changed for a moment. `/proc/PID/syscall` would need `set_call`, upon which Linux 6.12.117 overwrites the copy.
fn first_argument(tid: Pid) -> nix::Result<u64> {
    let real = ptrace::getsiginfo(tid)?;
    // SAFETY: all-zero is a valid `siginfo_t` and a valid `ptrace_syscall_info`.
    let (mut at_call, mut call): (libc::siginfo_t, libc::ptrace_syscall_info) = unsafe { std::mem::zeroed() };
    (at_call.si_signo, at_call.si_code) = (real.si_signo, libc::SIGTRAP | libc::PTRACE_EVENT_SECCOMP << 8);
    ptrace::setsiginfo(tid, &at_call)?;
    // SAFETY: the kernel writes at most the given number of bytes to `call`.
    unsafe { libc::ptrace(libc::PTRACE_GET_SYSCALL_INFO, tid.as_raw(), size_of_val(&call), &raw mut call) };
    ptrace::setsiginfo(tid, &real)?;
    // SAFETY: all of the union is initialised, and has only integers.
    (call.op == libc::PTRACE_SYSCALL_INFO_SECCOMP).then(|| unsafe { call.u.seccomp.args[0] }).ok_or(Errno::ENODATA)
}

/// Tells the kernel which system call the thread is in. That marks a thread whose call has been restarted, for `has_call`.
fn set_call(tid: Pid, mut number: i32) -> nix::Result<()> {
    transfer(PTRACE_SETREGSET, tid, NT_ARM_SYSTEM_CALL, number.as_mut_bytes()).map(drop)
}

fn has_call(tid: Pid) -> bool {
    let mut number = NO_CALL;
    transfer(PTRACE_GETREGSET, tid, NT_ARM_SYSTEM_CALL, number.as_mut_bytes()).is_ok() && number != NO_CALL
}

impl ThreadState {
    fn place(&self, tid: Pid) -> (Pid, u64, u64) {
        (tid, self.registers[PC], self.registers[SP])
    }

    /// The number of the system call that the thread is about to leave with `EINTR`, if any.
    pub fn interrupted_call(&self, tid: Pid) -> Option<c_long> {
        let is_interrupted = self.registers[0] == INTERRUPTED
            && is_system_call_at(tid, self.registers[PC].wrapping_sub(INSTRUCTION_BYTES))
            && !HANDLED.with_borrow(|places| places.contains(&self.place(tid)));
        is_interrupted.then_some(self.registers[NUMBER].cast_signed())
    }

    /// Makes the thread repeat the interrupted call, unless `prepare_for_signal` comes first.
    pub fn restart_call(mut self, tid: Pid) -> nix::Result<()> {
        let first = first_argument(tid)?;
        set_call(tid, self.registers[NUMBER] as i32)?;
        (self.registers[0], self.registers[PC]) = (first, self.registers[PC].wrapping_sub(INSTRUCTION_BYTES));
        self.write(tid)
    }

    /// The thread is about to get a signal that `is_noticed`. That must end the call, as it would without a tracer.
    pub fn prepare_for_signal(mut self, tid: Pid, is_noticed: impl FnOnce() -> bool) -> nix::Result<()> {
        let is_restarted = has_call(tid) && is_system_call_at(tid, self.registers[PC]);
        if !(is_restarted || self.interrupted_call(tid).is_some()) || !is_noticed() {
            return Ok(());
        }
        if is_restarted {
            (self.registers[0], self.registers[PC]) = (INTERRUPTED, self.registers[PC].wrapping_add(INSTRUCTION_BYTES));
            set_call(tid, NO_CALL).and_then(|()| self.write(tid))?;
        }
        HANDLED.with_borrow_mut(|places| {
            places.truncate(MAX_PLACES);
            places.push_front(self.place(tid));
        });
        Ok(())
    }
}
