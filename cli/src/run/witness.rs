//! A thread of the recorder that sees for the stand-in what it cannot see itself. The recorder is in the job's process
//! group, has all signals blocked, and keeps running while the stand-in is stopped.

use super::signals;
use nix::unistd::{Pid, getppid};
use procfs::process::Process;
use std::{
    io::{self, ErrorKind, Read, Write},
    os::unix::net::UnixStream,
    time::Duration,
};

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// In place of a signal: the stand-in is stopping because the process that is named has, or with 0 is running again.
const WATCH: i32 = 0;

/// The stand-in's end. If the recorder is gone, it has seen nothing.
pub struct Witness(pub UnixStream);

impl Witness {
    /// Whether a signal went to the whole process group, rather than to the stand-in alone.
    pub fn also_got(&mut self, signal: i32, sender: Pid) -> bool {
        let mut answer = [0];
        let question = [signal.to_ne_bytes(), sender.as_raw().to_ne_bytes()].concat();
        self.0.write_all(&question).and_then(|()| self.0.read_exact(&mut answer)).is_ok() && answer == [1]
    }

    /// Has this process continued if `job` alone is, until the watch is ended with `None`.
    pub fn watch(&mut self, job: Option<Pid>) {
        self.also_got(WATCH, job.unwrap_or(Pid::from_raw(0)));
    }
}

pub fn serve(mut socket: UnixStream) -> io::Result<()> {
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
        socket.write_all(&[(signals::take_pending(signal) == Some(Pid::from_raw(pid))).into()])?;
    }
}
