//! The node agent has no stderr of its own, and uses a rank's.
//!
//! A launcher takes a rank for finished only when all copies of the rank's stderr are closed. The agent therefore has a
//! copy only while that rank's supervisor is connected, and so has the stream open itself.

use nix::unistd::dup2_stderr;
use rtrace_daemon::log;
use std::{
    collections::BTreeMap,
    fs::File,
    os::fd::{OwnedFd, RawFd},
};

/// Makes a rank's stderr this process's own.
pub fn take_over(stderr: &OwnedFd) -> nix::Result<()> {
    dup2_stderr(stderr).map(|()| log::write_lines_to_stderr())
}

/// The stderr of each running rank, by the descriptor of its connection. Log lines go to the first, and are queued
/// while there is none. If logging is off, this stays empty.
#[derive(Default)]
pub struct LogStreams(BTreeMap<RawFd, OwnedFd>);

impl LogStreams {
    pub fn add(&mut self, connection: RawFd, descriptors: Vec<OwnedFd>) {
        if let Some(stderr) = descriptors.into_iter().next().filter(|_| log::filter().is_some()) {
            self.0.insert(connection, stderr);
            self.redirect();
        }
    }

    pub fn remove(&mut self, connection: RawFd) {
        if self.0.remove(&connection).is_some() {
            self.redirect();
        }
    }

    /// A failure could be reported only to the log itself.
    fn redirect(&self) {
        match self.0.values().next() {
            Some(stderr) => _ = take_over(stderr),
            None => {
                log::queue_lines();
                _ = File::options().write(true).open("/dev/null").map(dup2_stderr);
            }
        }
    }
}
