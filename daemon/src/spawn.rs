//! Starts a helper as a child process.

#![allow(unsafe_code)]

use crate::{access::Limits, session};
use anyhow::{Context, Result};
use nix::{
    sys::{
        prctl,
        signal::{SigHandler, SigSet, Signal, signal},
    },
    unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid},
};
use procfs::process::Process;
use std::{
    ffi::CStr,
    fs::{self, File},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
        unix::{fs::FileExt, net::UnixStream},
    },
};

/// For a recorder that has the privileges itself. The calling process must have one thread.
pub fn spawn() -> Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    fork_helper(theirs, None).map(|_| ours)
}

pub(crate) fn fork_helper(socket: UnixStream, limits: Option<Limits>) -> Result<Pid> {
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start the helper")? {
        return Ok(child);
    }
    let outcome = detach(socket.as_fd(), c"rt-helper").and_then(|()| {
        prctl::set_pdeathsig(limits.map(|_| Signal::SIGTERM))?;
        session::run(socket, limits)
    });
    // SAFETY: it ends the process, and runs nothing of the parent's.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

/// For a forked child that never returns to its parent's code. It takes no signal that is meant for the job, and keeps
/// no descriptor open but its `socket`.
pub fn detach(socket: BorrowedFd<'_>, name: &CStr) -> Result<()> {
    SigSet::all().thread_block()?;
    setsid()?;
    // Under its old name it still works.
    _ = take_name(name);
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&nothing).and_then(|()| dup2_stdout(&nothing)).and_then(|()| dup2_stderr(&nothing))?;
    drop(nothing);
    close_all_but(socket.as_raw_fd())?;
    // SAFETY: the handler runs no code. The process must get its turn even when the ranks outnumber the processors;
    // without the privilege, it is as any other.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, -15);
        signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
    }
    Ok(())
}

/// The standard streams stay too. The owners of the others must never run again in this process.
fn close_all_but(own: RawFd) -> Result<()> {
    let close_range = |first: RawFd, last: RawFd| {
        // SAFETY: the caller vouches that nothing uses them again.
        first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0
    };
    if !(close_range(3, own - 1) && close_range(own + 1, RawFd::MAX)) {
        // Linux has that call from 5.9 on. The listing's own descriptor is closed before the others.
        let entries = fs::read_dir("/proc/self/fd").context("cannot list the open files")?;
        let open: Vec<RawFd> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        // SAFETY: as above.
        open.into_iter().filter(|&other| other > 2 && other != own).for_each(|other| _ = unsafe { libc::close(other) });
    }
    Ok(())
}

/// Keeps `killall rtrace` and `pkill -f rtrace` from reaching this process.
pub fn take_name(name: &CStr) -> Result<()> {
    prctl::set_name(name)?;
    let stat = Process::myself()?.stat()?;
    if let Some((start, end)) = stat.arg_start.zip(stat.arg_end) {
        let mut arguments = name.to_bytes().to_vec();
        arguments.resize(end.saturating_sub(start + 1) as usize, 0);
        File::options().write(true).open("/proc/self/mem")?.write_all_at(&arguments, start)?;
    }
    Ok(())
}
