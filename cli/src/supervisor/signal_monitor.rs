//! The signal monitor tells the supervisor whether a signal went to the whole process group, so that the job does not
//! get it twice. It also continues a stopped supervisor if only the job has been continued.
//!
//! The monitor is a thread of the recorder, or else a process of its own. It is in the job's process group, has all
//! signals blocked, and keeps running while the supervisor is stopped.

#![allow(unsafe_code)]

use super::signals;
use nix::unistd::{ForkResult, Pid, fork, getppid};
use procfs::process::Process;
use std::{
    io::{self, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};
use tracing::debug;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// Slurm signals the processes of a job one by one, within this time.
const GROUP_SIGNAL_TIMEOUT: Duration = Duration::from_millis(50);
/// A question is a signal number and a process id. With this in place of the signal, the supervisor is stopping because
/// that process has, or, if the id is 0, is running again.
const WATCH: i32 = 0;

/// The supervisor's end of the socket to the monitor. A monitor that has gone counts as having received no signal.
pub struct SignalMonitor {
    pub socket: UnixStream,
    pub pid: Pid,
}

impl SignalMonitor {
    /// For a supervisor whose recorder is not in its process group. The process must have one thread, and all signals
    /// blocked.
    pub fn fork() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // SAFETY: this process has one thread.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { socket, pid: child });
        }
        drop(socket);
        rtrace_daemon::log::set_role("signal-monitor");
        rtrace_daemon::set_process_name(c"rt-signals");
        _ = serve(theirs, GROUP_SIGNAL_TIMEOUT);
        std::process::exit(0)
    }

    /// Whether a signal went to the whole process group, rather than to the supervisor alone.
    pub fn has_received(&mut self, signal: i32, sender: Pid) -> bool {
        let mut answer = [0];
        let question = [signal.to_ne_bytes(), sender.as_raw().to_ne_bytes()].concat();
        self.socket.write_all(&question).and_then(|()| self.socket.read_exact(&mut answer)).is_ok() && answer == [1]
    }

    /// Until the next call with `None`, the monitor continues this process if `job` is continued.
    pub fn watch(&mut self, job: Option<Pid>) {
        self.has_received(WATCH, job.unwrap_or(Pid::from_raw(0)));
    }
}

/// Answers questions until the supervisor hangs up. `timeout` is how long to wait for a signal that is asked about.
pub fn serve(mut socket: UnixStream, timeout: Duration) -> io::Result<()> {
    debug!("monitoring the process group's signals");
    let (mut question, mut watched) = ([[0; 4]; 2], 0);
    loop {
        socket.set_read_timeout((watched != 0).then_some(WATCH_INTERVAL))?;
        match socket.read_exact(question.as_flattened_mut()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if !Process::new(watched).and_then(|job| job.stat()).is_ok_and(|job| matches!(job.state, 'T' | 't')) {
                    debug!("the job is running again; continuing the supervisor");
                    signals::send(getppid(), libc::SIGCONT);
                }
                continue;
            }
            outcome => outcome?,
        }
        let [signal, pid] = question.map(i32::from_ne_bytes);
        if signal == WATCH {
            watched = pid;
        }
        socket.write_all(&[(signals::take_pending(signal, timeout) == Some(Pid::from_raw(pid))).into()])?;
    }
}
