//! Detects the exit of a process that is not a child of the recorder.

use crate::async_io;
use anyhow::{Context, Result};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    unistd::Pid,
};
use procfs::{ProcError, process::Process};
use rustix::process::{PidfdFlags, pidfd_open};
use std::{
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{io::unix::AsyncFd, task::JoinSet};
use tracing::debug;

/// The usual polling interval. Reading a process's state takes about 10 µs, and a node may have hundreds of ranks.
const SLOW: Duration = Duration::from_millis(50);
/// The polling interval after a process has called `exit`.
const QUICK: Duration = Duration::from_millis(1);
/// A process that is still there this long after `exit` is polled at the usual interval again.
const EXIT_TIME: Duration = Duration::from_secs(1);

pub enum ExitWatch {
    Pidfd(Arc<AsyncFd<OwnedFd>>),
    /// `pidfd_open` needs Linux 5.3, and older container runtimes forbid it. `process` keeps its folder in /proc open,
    /// so it never refers to a later process with the same id.
    Polled {
        process: Process,
        exiting_since: Option<Instant>,
    },
}

impl ExitWatch {
    /// If the process gets a pidfd, this adds a task to `exits` that returns `pid` when the process ends.
    pub fn new(pid: Pid, exits: &mut JoinSet<Pid>) -> Result<Self> {
        let id = rustix::process::Pid::from_raw(pid.as_raw()).context("it is in another PID namespace")?;
        let pidfd = pidfd_open(id, PidfdFlags::empty()).map_err(Into::into);
        match pidfd.and_then(async_io::watch).map(Arc::new) {
            Ok(pidfd) => {
                let watched = pidfd.clone();
                exits.spawn(async move {
                    _ = watched.readable().await;
                    pid
                });
                Ok(Self::Pidfd(pidfd))
            }
            Err(error) => {
                debug!("polling process {pid} for its exit, since it has no pidfd: {error}");
                Ok(Self::Polled { process: Process::new(pid.as_raw())?, exiting_since: None })
            }
        }
    }

    /// The process has called `exit`.
    pub fn expect_end(&mut self) {
        if let Self::Polled { exiting_since, .. } = self {
            *exiting_since = Some(Instant::now());
        }
    }

    /// How often to call `has_ended`. `None` for a process with a pidfd, which needs no polling.
    pub fn interval(&self) -> Option<Duration> {
        let Self::Polled { exiting_since, .. } = self else { return None };
        Some(if exiting_since.is_some_and(|since| since.elapsed() < EXIT_TIME) { QUICK } else { SLOW })
    }

    pub fn has_ended(&self) -> bool {
        let process = match self {
            Self::Pidfd(pidfd) => {
                return poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1);
            }
            Self::Polled { process, .. } => process,
        };
        match process.stat() {
            // If only the first thread has ended, it is a zombie while the other threads run on.
            Ok(stat) => matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1,
            Err(ProcError::Io(error, _)) => error.raw_os_error() == Some(libc::ESRCH),
            Err(error) => matches!(error, ProcError::NotFound(_)),
        }
    }
}
