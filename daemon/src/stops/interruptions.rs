//! The kernel discards an ignored signal, unless its target is under `ptrace`. There it interrupts the few system calls
//! that are never restarted by themselves, and the job would see an `EINTR` that it cannot see untraced. So does the stop
//! with which a running job is attached.

use super::{
    Tasks,
    ptrace::{interrupt, take_end},
};
use crate::x86_64;
use libc::*;
use nix::{sys::ptrace, unistd::Pid};
use procfs::process::{Process, Stat};

/// Those that have done nothing when they fail with `EINTR`. The ones on sockets do so only if a timeout is set.
const WAITS: [c_long; 15] = [
    SYS_epoll_wait,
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

/// For a thread that has stopped, if it would not have been interrupted untraced.
pub fn undo(tid: Pid, is_needless: impl FnOnce() -> bool) {
    let Ok(mut registers) = ptrace::getregs(tid) else { return };
    if x86_64::interrupted_call(&registers).is_some_and(|call| WAITS.contains(&call)) && is_needless() {
        x86_64::restart_call(&mut registers);
        // It fails only for a thread that has been killed meanwhile.
        _ = ptrace::setregs(tid, registers);
    }
}

/// Passes a process that has ended on to its parent, which sends that a SIGCHLD.
///
/// The kernel wakes one thread for the signal, but gives it to the first that looks. If that is another, the woken one
/// has no stop at which its `EINTR` could be undone. So those that may be about to look are stopped before, and the
/// woken one after.
pub fn pass_on(child: Pid, tasks: &Tasks) {
    let parent = stat(child).map(|child| Pid::from_raw(child.ppid));
    let threads: Vec<Pid> = parent.into_iter().flat_map(|parent| tasks.threads(parent)).collect();
    if threads.len() < 2 || !parent.is_some_and(|parent| is_ignored(parent, SIGCHLD)) {
        return take_end(child);
    }
    let (asleep, awake): (Vec<Pid>, Vec<Pid>) = threads.into_iter().partition(|&tid| state(tid) == Some('S'));
    awake.into_iter().filter(|&tid| tasks.was_just_resumed(tid) && state(tid) == Some('R')).for_each(interrupt);
    take_end(child);
    asleep.into_iter().filter(|&tid| state(tid) == Some('R')).for_each(interrupt);
}

pub fn has_ended(tid: Pid) -> bool {
    matches!(state(tid), None | Some('Z' | 'X'))
}

fn state(tid: Pid) -> Option<char> {
    stat(tid).map(|stat| stat.state)
}

/// By way of its own folder, since the other sums over all threads.
fn stat(tid: Pid) -> Option<Stat> {
    Process::new(tid.as_raw()).and_then(|task| task.task_from_tid(tid.as_raw())?.stat()).ok()
}
