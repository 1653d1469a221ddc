//! The `ptrace` and `waitid` calls. Signals are plain numbers, since a job may use real-time signals, which nix's type
//! lacks.

#![allow(unsafe_code)]

use nix::{errno::Errno, sys::ptrace, unistd::Pid};
use std::time::Duration;

/// How long to wait for threads to stop. A thread that sleeps in the kernel for longer still stops before it runs any
/// user code.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// How a stopped thread is restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resume {
    /// Delivers this signal, or none for 0.
    With(i32),
    /// The thread stays in its group-stop until it gets SIGCONT, as it would without a tracer.
    Listen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Exited,
    Signal(i32),
    /// A group-stop: job control has stopped the thread.
    Group,
    /// The thread has created a process or a thread.
    Created,
    Executed,
    /// The thread is new, has had `PTRACE_INTERRUPT`, or has been continued.
    Interrupted,
}

pub fn seize(pid: Pid) -> nix::Result<()> {
    use ptrace::Options as O;
    ptrace::seize(pid, O::PTRACE_O_TRACEFORK | O::PTRACE_O_TRACEVFORK | O::PTRACE_O_TRACECLONE | O::PTRACE_O_TRACEEXEC)
}

/// `waitid` without blocking. Returns the thread, `si_code` and `si_status`.
fn wait(kind: libc::idtype_t, id: i32, flags: i32) -> Option<(Pid, i32, i32)> {
    // SAFETY: all-zero is a valid `siginfo_t`, which `waitid` fills in or leaves with a pid of 0.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(kind, id.cast_unsigned(), &raw mut info, flags | libc::WNOHANG | libc::__WALL);
        (info.si_pid() != 0).then(|| (Pid::from_raw(info.si_pid()), info.si_code, info.si_status()))
    }
}

/// The next stop or exit, which is not consumed: if the tracer dies now, the thread still gets the signal that it
/// stopped for.
pub fn peek_stop_or_exit() -> Option<(Pid, Stop)> {
    peek(None, libc::WEXITED | libc::WSTOPPED)
}

/// As `peek_stop_or_exit`, for one thread.
pub fn peek_at(tid: Pid) -> Option<Stop> {
    peek(Some(tid), libc::WEXITED | libc::WSTOPPED).map(|(_, stop)| stop)
}

pub fn peek_stop() -> Option<(Pid, Stop)> {
    peek(None, libc::WSTOPPED)
}

fn peek(only: Option<Pid>, kinds: i32) -> Option<(Pid, Stop)> {
    let (kind, id) = only.map_or((libc::P_ALL, 0), |tid| (libc::P_PID, tid.as_raw()));
    let (tid, code, status) = wait(kind, id, kinds | libc::WNOWAIT)?;
    let stop = match (status >> 8, status & 0xff) {
        _ if code != libc::CLD_TRAPPED && code != libc::CLD_STOPPED => Stop::Exited,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupted,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
        _ => Stop::Created,
    };
    Some((tid, stop))
}

/// A tracee's id is not reused until its tracer has reaped it. The one exception is a thread group leader's id, which
/// passes without notice to any other thread of the process that calls `execve`.
pub fn is_tracee(tid: Pid) -> bool {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::WNOHANG | libc::__WALL;
    // SAFETY: all-zero is a valid `siginfo_t`, which `waitid` fills in.
    unsafe { libc::waitid(libc::P_PID, tid.as_raw().cast_unsigned(), &mut std::mem::zeroed(), flags) == 0 }
}

/// Whether `tid` is a thread of the process, other than its first.
pub fn is_thread_of(pid: Pid, tid: Pid) -> bool {
    // SAFETY: `tgkill` takes no pointer, and sends no signal for 0.
    pid != tid && unsafe { libc::syscall(libc::SYS_tgkill, pid.as_raw(), tid.as_raw(), 0) } == 0
}

pub fn has_stopped_or_exited(tid: Pid) -> bool {
    wait(libc::P_PID, tid.as_raw(), libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT).is_some()
}

/// The signal that a thread has stopped for, or 0.
pub fn pending_signal(tid: Pid) -> i32 {
    let stop = wait(libc::P_PID, tid.as_raw(), libc::WSTOPPED | libc::WNOWAIT);
    stop.map(|(.., status)| status).filter(|status| status >> 8 == 0).unwrap_or(0)
}

/// Consumes a stop, so that it is not reported again, and its signal is not delivered even if the tracer dies.
pub fn consume_stop(tid: Pid) {
    wait(libc::P_PID, tid.as_raw(), libc::WSTOPPED);
}

/// Consumes a thread's exit, which the kernel then reports to the real parent.
pub fn reap(tid: Pid) {
    wait(libc::P_PID, tid.as_raw(), libc::WEXITED);
}

/// Whether the signal that a thread has stopped for was sent by the kernel, as a probe's is.
pub fn is_from_kernel(tid: Pid) -> bool {
    ptrace::getsiginfo(tid).is_ok_and(|info| info.si_code == libc::SI_KERNEL)
}

/// Whether a stopped thread has just started a program.
pub fn is_at_exec(tid: Pid) -> bool {
    is_at_event(tid, &[libc::PTRACE_EVENT_EXEC])
}

/// Whether a stopped thread has just created a process or a thread.
pub fn is_at_creation(tid: Pid) -> bool {
    is_at_event(tid, &[libc::PTRACE_EVENT_FORK, libc::PTRACE_EVENT_VFORK, libc::PTRACE_EVENT_CLONE])
}

fn is_at_event(tid: Pid, events: &[i32]) -> bool {
    ptrace::getsiginfo(tid).is_ok_and(|info| events.iter().any(|event| info.si_code == libc::SIGTRAP | event << 8))
}

/// The thread that was created, or the id that the thread had before its exec.
pub fn event_message(tid: Pid) -> Option<Pid> {
    ptrace::getevent(tid).ok().map(|id| Pid::from_raw(id as i32))
}

/// A request fails only for a thread that has been killed meanwhile, whose exit is reported next.
fn request(request: libc::c_uint, tid: Pid, signal: i32) {
    // SAFETY: none of the requests used here reads or writes the tracer's memory.
    _ = Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), 0usize, signal as usize) });
}

pub fn resume(tid: Pid, how: Resume) {
    match how {
        Resume::With(signal) => request(libc::PTRACE_CONT, tid, signal),
        Resume::Listen => {
            consume_stop(tid);
            request(libc::PTRACE_LISTEN, tid, 0);
        }
    }
}

pub fn detach(tid: Pid, how: Resume) {
    request(libc::PTRACE_DETACH, tid, if let Resume::With(signal) = how { signal } else { 0 });
}

/// The thread runs until it enters or leaves a system call.
pub fn resume_until_system_call(tid: Pid, signal: i32) {
    request(libc::PTRACE_SYSCALL, tid, signal);
}

/// Reads the set of signals that a stopped thread blocks, or replaces it with `new`.
pub fn blocked_signals(tid: Pid, new: Option<u64>) -> nix::Result<u64> {
    let (request, mut set) = new.map_or((libc::PTRACE_GETSIGMASK, 0), |set| (libc::PTRACE_SETSIGMASK, set));
    // SAFETY: the kernel reads or writes the given number of bytes at `set`.
    Errno::result(unsafe { libc::ptrace(request, tid.as_raw(), size_of_val(&set), &raw mut set) }).map(|_| set)
}

pub fn interrupt(tid: Pid) {
    request(libc::PTRACE_INTERRUPT, tid, 0);
}
