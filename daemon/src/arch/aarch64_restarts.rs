//! Restarts a system call that has failed with `EINTR`. Before a thread stops, the kernel has already decided against a
//! restart and has forgotten the call, so the tracer has to move the thread back itself.

use super::aarch64::{INSTRUCTION_BYTES, PC, SP, ThreadState, is_system_call_at, transfer};
use libc::{PTRACE_GETREGSET, PTRACE_SETREGSET, c_long};
use nix::unistd::Pid;
use procfs::process::Process;
use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    fs,
};
use zerocopy::IntoBytes;

const NT_ARM_SYSTEM_CALL: i32 = 0x404;
const NO_CALL: i32 = -1;
const NUMBER: usize = 8;
const INTERRUPTED: u64 = (-libc::EINTR as i64).cast_unsigned();
const MAX_PLACES: usize = 4096;
/// A thread may have ended the call that was noted, and have made another without sleeping. For these calls, the same
/// other arguments mean the same first one. That is not so for a loop that reads several sockets into one buffer.
const NOTED_CALLS: [c_long; 6] = [
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
];
const MAX_NOTES: usize = 1 << 16;

/// A call's number, its six arguments, the stack pointer and the instruction pointer.
type SystemCall = [u64; 9];

thread_local! {
    /// Where the job's own signals have interrupted calls: the thread, and its instruction and stack pointers. When the
    /// handler has returned, the thread looks the same again, but the kernel no longer has the call's first argument.
    /// So no call is restarted there, where the job expects `EINTR` anyway.
    static HANDLED: RefCell<VecDeque<(Pid, u64, u64)>> = const { RefCell::new(VecDeque::new()) };
    /// The call in which each thread slept just before it was interrupted, and how often the thread had slept by then.
    static NOTED: RefCell<BTreeMap<Pid, (SystemCall, u64)>> = const { RefCell::new(BTreeMap::new()) };
}

/// A stop counts as a sleep.
fn sleeps(tid: Pid) -> Option<u64> {
    Process::new(tid.as_raw()).and_then(|thread| thread.status()).ok()?.voluntary_ctxt_switches
}

fn note(tid: Pid, call: SystemCall, sleeps: u64) {
    NOTED.with_borrow_mut(|noted| {
        if noted.len() == MAX_NOTES {
            noted.pop_first();
        }
        noted.insert(tid, (call, sleeps));
    });
}

/// `None` unless the thread is asleep in a call, or stopped in one.
fn system_call(tid: Pid) -> Option<SystemCall> {
    let line = fs::read_to_string(format!("/proc/{tid}/syscall")).ok()?;
    let word = |word: &str| word.strip_prefix("0x").map_or(word.parse(), |hex| u64::from_str_radix(hex, 16)).ok();
    line.split_whitespace().map(word).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// Tells the kernel which system call the thread is in. That has no effect but on what the kernel reports.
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

    /// Call this before doing what may interrupt a thread. Kernels that keep `orig_x0` equal to `x0` for a tracer, such
    /// as 6.12.117, do not show the call's first argument afterwards.
    pub fn before_interruption(tid: Pid) {
        let call = system_call(tid).filter(|call| NOTED_CALLS.contains(&call[0].cast_signed()));
        // The thread may have slept anew between the two readings.
        if let Some((call, sleeps)) = call.and_then(|call| Some((call, sleeps(tid)?)))
            && system_call(tid) == Some(call)
        {
            note(tid, call, sleeps);
        }
    }

    /// The thread must seem to be in its call. `None` if the kernel has replaced the argument, and no note has it.
    fn first_argument(tid: Pid) -> Option<u64> {
        let now = system_call(tid)?;
        if now[1] != INTERRUPTED {
            return Some(now[1]);
        }
        let ((call, earlier), sleeps) = (NOTED.with_borrow_mut(|noted| noted.remove(&tid))?, sleeps(tid)?);
        let is_same = sleeps <= earlier + 1 && call[0] == now[0] && call[2..] == now[2..];
        is_same.then(|| note(tid, call, sleeps)).map(|()| call[1])
    }

    /// Makes the thread repeat the interrupted call, unless `prepare_for_signal` comes first.
    pub fn restart_call(mut self, tid: Pid) -> nix::Result<()> {
        set_call(tid, self.registers[NUMBER] as i32)?;
        let Some(first) = Self::first_argument(tid) else { return set_call(tid, NO_CALL) };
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
