//! Separates a child process from the job: its session, signals, descriptors and name.

#![allow(unsafe_code)]

use anyhow::{Context, Result};
use nix::{
    sys::{
        prctl,
        signal::{SigHandler, SigSet, Signal, signal},
    },
    unistd::{dup2_stderr, dup2_stdin, dup2_stdout, setsid},
};
use procfs::process::Process;
use std::{
    ffi::CStr,
    fs::{self, File},
    os::{
        fd::{AsRawFd, BorrowedFd, RawFd},
        unix::fs::FileExt,
    },
};
use tracing::debug;

/// What `detach` does with stderr.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stderr {
    /// For the daemon's stderr, which is its log.
    Keep,
    /// For the job's stderr. A launcher waits until all copies of that are closed.
    Close,
}

/// For a child that never returns to its parent's code. Afterwards the process gets no signal that is meant for the
/// job, and has no descriptor open but `socket`.
pub fn detach(socket: BorrowedFd<'_>, name: &CStr, stderr: Stderr) -> Result<()> {
    SigSet::all().thread_block()?;
    setsid()?;
    set_process_name(name);
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and_then(|()| dup2_stdout(&null))?;
    if stderr == Stderr::Close {
        dup2_stderr(&null)?;
    }
    drop(null);
    close_all_but(socket.as_raw_fd())?;
    // The process must get its turn even when the ranks outnumber the processors. Without the privilege to raise its
    // priority, it runs at the usual one.
    // SAFETY: `setpriority` takes no pointer, and the default disposition runs no code.
    unsafe {
        libc::setpriority(libc::PRIO_PROCESS, 0, -15);
        signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
    }
    Ok(())
}

/// Keeps `kept` and the standard streams. The owners of the other descriptors must never run again in this process.
fn close_all_but(kept: RawFd) -> Result<()> {
    let close_range = |first: RawFd, last: RawFd| {
        // SAFETY: the caller vouches that nothing uses the descriptors again.
        first > last || unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) } == 0
    };
    if !(close_range(3, kept - 1) && close_range(kept + 1, RawFd::MAX)) {
        // Linux has `close_range` from 5.9 on. The listing's own descriptor is closed before the others.
        let entries = fs::read_dir("/proc/self/fd").context("cannot list the open files")?;
        let open: Vec<RawFd> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        for other in open.into_iter().filter(|&other| other > 2 && other != kept) {
            // SAFETY: the caller vouches that nothing uses the descriptor again.
            unsafe { libc::close(other) };
        }
    }
    Ok(())
}

/// Changes the name and the command line, so that `killall rtrace` and `pkill -f rtrace` do not reach this process.
pub fn set_process_name(name: &CStr) {
    if let Err(error) = rename(name) {
        debug!(%error, "the process keeps its old name");
    }
}

fn rename(name: &CStr) -> Result<()> {
    prctl::set_name(name)?;
    let stat = Process::myself()?.stat()?;
    if let Some((start, end)) = stat.arg_start.zip(stat.arg_end) {
        let mut arguments = name.to_bytes().to_vec();
        arguments.resize(end.saturating_sub(start + 1) as usize, 0);
        File::options().write(true).open("/proc/self/mem")?.write_all_at(&arguments, start)?;
    }
    Ok(())
}
