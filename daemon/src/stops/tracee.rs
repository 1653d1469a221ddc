//! One thread that a recorder traces by itself, without a helper: to look at it, or to make it call a function.
//!
//! Use it on a thread that ends afterwards, since only that is sure to detach from a thread that has not stopped.

use super::{
    interruptions::restart_unless_signalled,
    ptrace::{self, Resume, Stop},
    thread_status::has_ended,
};
use crate::arch::{Registers, ThreadState};
use anyhow::{Result, bail, ensure};
use nix::{sys::ptrace::Options, unistd::Pid};
use std::{
    fs::File,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

/// With `PTRACE_O_TRACESYSGOOD`, the "signal" of a stop at a system call.
const SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;
/// The signals of faults. The kernel would reset the handler of one that is blocked.
const FAULTS: [i32; 6] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// The thread goes on untraced when this is dropped.
pub struct Tracee(Pid);

/// A call of a function whose first argument is a string.
pub struct RemoteCall<'a> {
    pub function: u64,
    pub text: &'a str,
    pub second_argument: u64,
    /// The address of code in the process that calls `rt_sigreturn`.
    pub signal_return: u64,
}

impl Tracee {
    /// Attaches, and asks the thread to stop.
    pub fn interrupt(tid: Pid) -> nix::Result<Self> {
        nix::sys::ptrace::seize(tid, Options::PTRACE_O_TRACESYSGOOD)?;
        ptrace::interrupt(tid);
        Ok(Self(tid))
    }

    /// `None` if the thread has ended, or has not stopped by then.
    fn await_stop(&self, deadline: Instant) -> Option<Stop> {
        let mut pause = Duration::from_micros(10);
        loop {
            match ptrace::peek_at(self.0) {
                None if Instant::now() < deadline && ptrace::is_tracee(self.0) => std::thread::sleep(pause),
                stop => return stop.filter(|&stop| stop != Stop::Exited),
            }
            pause = (pause * 5 / 4).min(Duration::from_millis(1));
        }
    }

    /// `None` if the thread has ended, or has not stopped by then.
    pub fn registers(&self, deadline: Instant) -> Option<Registers> {
        self.await_stop(deadline)?;
        ThreadState::read(self.0).ok().map(|state| state.registers())
    }

    /// Whether only `interrupt` has stopped the thread, and not in a system call.
    pub fn can_call(&self) -> bool {
        ptrace::peek_at(self.0) == Some(Stop::Interrupted)
            && ThreadState::read(self.0).is_ok_and(|state| !state.is_in_system_call(self.0))
    }

    pub fn thread_pointer(&self) -> Result<u64> {
        Ok(ThreadState::read(self.0)?.thread_pointer(self.0)?)
    }

    /// Has the thread make the call with its signals blocked. It is then stopped where it was before. If the tracer
    /// dies meanwhile, the thread finishes the call and goes on.
    pub fn call(&self, call: &RemoteCall<'_>) -> Result<()> {
        let (tid, before) = (self.0, ThreadState::read(self.0)?);
        let memory = File::options().write(true).open(format!("/proc/{tid}/mem"))?;
        let text_at = before.free_stack().wrapping_sub(call.text.len() as u64 + 1);
        let blocked = ptrace::blocked_signals(tid, None)?;
        let (frame_at, frame) = before.signal_frame(tid, text_at, call.signal_return, blocked)?;
        memory.write_all_at(&[call.text.as_bytes(), &[0]].concat(), text_at)?;
        memory.write_all_at(&frame, frame_at)?;
        before.begin_call(tid, call.function, [text_at, call.second_argument], frame_at, call.signal_return)?;
        ptrace::blocked_signals(tid, Some(blocked | FAULTS.iter().fold(!0, |set, signal| set & !(1 << (signal - 1)))))?;
        let (deadline, mut signal) = (Instant::now() + CALL_TIMEOUT, 0);
        loop {
            ptrace::resume_until_system_call(tid, signal);
            signal = match self.await_stop(deadline) {
                Some(Stop::Signal(SYSTEM_CALL)) if ThreadState::read(tid)?.is_at_same_place(&before) => {
                    // In this kind of stop, the kernel may show a wrong value for one of the registers.
                    ptrace::interrupt(tid);
                    0
                }
                Some(Stop::Interrupted) if ThreadState::read(tid)?.is_at_same_place(&before) => return Ok(()),
                Some(Stop::Signal(SYSTEM_CALL) | Stop::Interrupted) => 0,
                Some(Stop::Signal(signal)) => signal,
                Some(_) => bail!("it has been suspended"),
                None => {
                    ensure!(!has_ended(tid), "it has ended");
                    bail!("it has not answered in {CALL_TIMEOUT:?}");
                }
            };
        }
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        let signal = match ptrace::peek_at(self.0) {
            Some(Stop::Signal(signal)) if signal != SYSTEM_CALL => signal,
            _ => 0,
        };
        restart_unless_signalled(self.0, signal);
        ptrace::detach(self.0, Resume::With(signal));
    }
}
