//! Restarts system calls that only the tracing has interrupted.
//!
//! The kernel discards an ignored signal, unless its target is under `ptrace`. Then the signal interrupts the few
//! system calls that the kernel never restarts, and the job would see an `EINTR` that it cannot see untraced. The stop
//! at an attach has the same effect.

use super::{
    ptrace::{interrupt, reap},
    tasks::Tasks,
    thread_status::{stat, state},
};
use crate::arch::{self, ThreadState};
use libc::*;
use nix::unistd::Pid;
use procfs::process::Process;

/// Calls that have had no effect when they fail with `EINTR`. Calls on sockets fail that way only if a timeout is set.
const RESTARTABLE_CALLS: [c_long; 14] = [
    SYS_epoll_pwait,
    SYS_epoll_pwait2,
    SYS_rt_sigtimedwait,
    SYS_semop,
    SYS_semtimedop,
    SYS_io_getevents,
    SYS_read,
    SYS_write,
    SYS_accept,
    SYS_accept4,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_sendto,
    SYS_sendmsg,
];

pub fn is_ignored(tid: Pid, signal: c_int) -> bool {
    let has = |set: u64| set >> (signal - 1) & 1 != 0;
    let status = Process::new(tid.as_raw()).and_then(|task| task.status());
    status
        .is_ok_and(|status| has(status.sigign) || !has(status.sigcgt) && [SIGCHLD, SIGURG, SIGWINCH].contains(&signal))
}

pub fn has_handler(tid: Pid, signal: c_int) -> bool {
    Process::new(tid.as_raw()).and_then(|task| task.status()).is_ok_and(|status| status.sigcgt >> (signal - 1) & 1 != 0)
}

/// If a stopped thread is about to leave a system call with `EINTR`, and `is_due_to_tracing`, has the kernel restart
/// it.
pub fn restart_call(tid: Pid, is_due_to_tracing: impl FnOnce() -> bool) {
    let Ok(thread) = ThreadState::read(tid) else { return };
    let is_restartable = |call| RESTARTABLE_CALLS.contains(&call) || arch::RESTARTABLE_CALLS.contains(&call);
    if thread.interrupted_call(tid).is_some_and(is_restartable) && is_due_to_tracing() {
        // This fails only for a thread that has been killed meanwhile.
        _ = thread.restart_call(tid);
    }
}

/// Call this before a stopped thread gets a signal of the job's.
pub fn prepare_for_signal(tid: Pid, signal: c_int) {
    _ = ThreadState::read(tid).and_then(|thread| thread.prepare_for_signal(tid, || !is_ignored(tid, signal)));
}

/// For a thread that is about to be detached with this signal, or with 0.
pub fn restart_unless_signalled(tid: Pid, signal: c_int) {
    restart_call(tid, || true);
    if signal != 0 {
        prepare_for_signal(tid, signal);
    }
}

/// Reaps a process that has exited, upon which the kernel sends SIGCHLD to its real parent.
///
/// The kernel wakes one thread for the signal, but gives the signal to the first thread that checks for one. If that is
/// another thread, the woken one has no stop at which its call could be restarted. So the threads that may be about to
/// check are stopped before the signal, and the woken thread after it.
pub fn report_exit_to_parent(child: Pid, tasks: &Tasks) {
    let parent = stat(child).map(|child| Pid::from_raw(child.ppid));
    let threads: Vec<Pid> = parent.into_iter().flat_map(|parent| tasks.threads(parent)).collect();
    if threads.len() < 2 || !parent.is_some_and(|parent| is_ignored(parent, SIGCHLD)) {
        return reap(child);
    }
    let (asleep, awake): (Vec<Pid>, Vec<Pid>) = threads.into_iter().partition(|&tid| state(tid) == Some('S'));
    awake.into_iter().filter(|&tid| tasks.was_just_resumed(tid) && state(tid) == Some('R')).for_each(interrupt);
    reap(child);
    asleep.into_iter().filter(|&tid| state(tid) == Some('R')).for_each(interrupt);
}
