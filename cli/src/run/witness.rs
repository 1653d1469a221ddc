//! Sees for the stand-in what that cannot see itself: a thread of the recorder, or a process of its own. It is in the
//! job's process group, has all signals blocked, and keeps running while the stand-in is stopped.
#![allow(unsafe_code)]

use super::signals;
use nix::unistd::{ForkResult, Pid, fork, getppid};
use procfs::process::Process;
use std::{
    io::{self, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// Slurm signals the processes of a job one by one, within this time.
const ONE_BY_ONE: Duration = Duration::from_millis(50);
/// In place of a signal: the stand-in is stopping because the process that is named has, or with 0 is running again.
const WATCH: i32 = 0;

/// The stand-in's end. If the witness is gone, it has seen nothing.
pub struct Witness {
    pub line: UnixStream,
    pub pid: Pid,
}

impl Witness {
    /// For a stand-in whose recorder is elsewhere. It must have one thread, and all signals blocked.
    pub fn fork() -> io::Result<Self> {
        let (line, theirs) = UnixStream::pair()?;
        // SAFETY: this process has one thread.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { line, pid: child });
        }
        drop(line);
        _ = rtrace_daemon::take_name(c"rt-witness");
        _ = serve(theirs, ONE_BY_ONE);
        std::process::exit(0)
    }

    /// Whether a signal went to the whole process group, rather than to the stand-in alone.
    pub fn also_got(&mut self, signal: i32, sender: Pid) -> bool {
        let mut answer = [0];
        let question = [signal.to_ne_bytes(), sender.as_raw().to_ne_bytes()].concat();
        self.line.write_all(&question).and_then(|()| self.line.read_exact(&mut answer)).is_ok() && answer == [1]
    }

    /// Has this process continued if `job` alone is, until the watch is ended with `None`.
    pub fn watch(&mut self, job: Option<Pid>) {
        self.also_got(WATCH, job.unwrap_or(Pid::from_raw(0)));
    }
}

pub fn serve(mut socket: UnixStream, timeout: Duration) -> io::Result<()> {
    let (mut question, mut watched) = ([[0; 4]; 2], 0);
    loop {
        socket.set_read_timeout((watched != 0).then_some(WATCH_INTERVAL))?;
        match socket.read_exact(question.as_flattened_mut()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if !Process::new(watched).and_then(|job| job.stat()).is_ok_and(|job| matches!(job.state, 'T' | 't')) {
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
