//! What one look has seen of one thread.

use super::stacks::Stack;
use crate::{
    arch::POLLING_CALLS,
    sampling::{Blocked, ThreadFiles},
};
use rtrace_hang::State;

#[derive(Clone)]
pub struct Sighting {
    pub stack: Stack,
    /// What the kernel says of the thread. A running one is `Computing`, even if it is inside MPI.
    pub state: State,
}

/// The state of a thread that sleeps in the kernel.
#[allow(non_upper_case_globals, reason = "the names are libc's")]
pub fn state_in(files: &ThreadFiles, blocked: &Blocked) -> State {
    use libc::*;
    let on = |what: &str| State::Blocked(what.into());
    let on_file = |verb: &str| {
        let path = files.file_of(blocked).map_or("a file".into(), |path| path.to_string_lossy().into_owned());
        let kind = ["pipe", "socket"].into_iter().find(|kind| path.starts_with(&format!("{kind}:")));
        State::Blocked(format!("{verb} {}", kind.map_or(path, |kind| format!("a {kind}"))))
    };
    if matches!(files.letter(), Some(b'T' | b't')) {
        return State::Stopped;
    }
    match blocked.call {
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_recvfrom | SYS_recvmsg => on_file("reading"),
        SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_sendto | SYS_sendmsg => on_file("writing to"),
        SYS_fsync | SYS_fdatasync | SYS_close => on_file("flushing"),
        SYS_flock | SYS_fcntl => on_file("locking"),
        SYS_openat | SYS_newfstatat | SYS_statx => on("opening or finding a file"),
        SYS_connect | SYS_accept | SYS_accept4 => on("making a connection"),
        SYS_wait4 | SYS_waitid => on("waiting for a child process"),
        SYS_nanosleep | SYS_clock_nanosleep | SYS_restart_syscall | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => {
            State::Sleeping
        }
        // A wait with a time limit ends without another thread's help.
        SYS_futex if blocked.arguments[3] != 0 => State::Sleeping,
        SYS_futex => State::Idle,
        ..0 => on("in a page fault"),
        call => match POLLING_CALLS.iter().find(|&&(known, _)| known == call) {
            Some(&(_, Some(count))) if blocked.arguments[count] as u32 == 0 => State::Sleeping,
            Some(_) => on("waiting for input"),
            None => State::Blocked(format!("in the system call {call}")),
        },
    }
}
