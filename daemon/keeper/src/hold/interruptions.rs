//! The kernel discards an ignored signal, unless its target is under `ptrace`. There it interrupts the few system calls
//! that are never restarted by themselves, and the job would see an `EINTR` that it cannot see untraced. So does the stop
//! with which a running job is adopted.

use crate::x86_64;
use libc::*;
use nix::{sys::ptrace, unistd::Pid};
use procfs::process::Process;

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
