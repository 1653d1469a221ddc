//! Tells when a process that is no child of the recorder has ended.

use anyhow::{Context, Result};
use nix::unistd::Pid;
use procfs::{ProcError, process::Process};
use rustix::process::{PidfdFlags, pidfd_open};
use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};

/// Reading a process's state takes some 10 µs, and a node may have hundreds of ranks.
const SLOW: Duration = Duration::from_millis(50);
const QUICK: Duration = Duration::from_millis(1);
/// After this long, a process that has called `exit` is looked at no more often than the others.
const EXIT_TIME: Duration = Duration::from_secs(1);

pub enum ExitWatch {
    Pidfd(OwnedFd),
    /// Linux has `pidfd_open` from 5.3 on, and an older container runtime may forbid it. The open folder in /proc never
    /// comes to mean another process with the same id.
    Polled {
        process: Process,
        exiting_since: Option<Instant>,
    },
}

impl ExitWatch {
    pub fn new(pid: Pid) -> Result<Self> {
        let id = rustix::process::Pid::from_raw(pid.as_raw()).context("it is in another PID namespace")?;
        Ok(match pidfd_open(id, PidfdFlags::empty()) {
            Ok(pidfd) => Self::Pidfd(pidfd),
            Err(_) => Self::Polled { process: Process::new(pid.as_raw())?, exiting_since: None },
        })
    }

    /// It becomes readable when the process ends.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Pidfd(pidfd) => Some(pidfd.as_fd()),
            Self::Polled { .. } => None,
        }
    }

    /// The process has called `exit`.
    pub fn expect_end(&mut self) {
        if let Self::Polled { exiting_since, .. } = self {
            *exiting_since = Some(Instant::now());
        }
    }

    /// How often to call `is_seen_to_have_ended`, for one without a descriptor.
    pub fn interval(&self) -> Option<Duration> {
        let Self::Polled { exiting_since, .. } = self else { return None };
        Some(if exiting_since.is_some_and(|since| since.elapsed() < EXIT_TIME) { QUICK } else { SLOW })
    }

    /// Never true of one with a descriptor.
    pub fn is_seen_to_have_ended(&self) -> bool {
        let Self::Polled { process, .. } = self else { return false };
        match process.stat() {
            // A first thread that has ended is a zombie while the others run on.
            Ok(stat) => matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
            Err(ProcError::Io(error, _)) => error.raw_os_error() == Some(libc::ESRCH),
            Err(error) => matches!(error, ProcError::NotFound(_)),
        }
    }
}
