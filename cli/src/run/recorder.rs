//! The recorder's process, and the sockets to it.

#![allow(unsafe_code)]

use super::witness::{self, Witness};
use crate::switch;
use anyhow::{Context, Result, bail};
use nix::{
    sys::wait::waitpid,
    unistd::{ForkResult, Pid, dup2_stdin, dup2_stdout, fork},
};
use rtrace_recorder::{Job, Recorder, Recording};
use std::{
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
    time::Duration,
};

/// The recorder must get its turn even when the ranks outnumber the processors.
const NICENESS: i32 = -15;
const READY: u8 = 0;

/// Dropping it waits until it has ended.
pub struct RecorderProcess {
    pid: Pid,
    ends: Ends,
}

struct Ends {
    /// The recorder stops when this is shut down, and answers with its fault, or `READY` for none.
    control: UnixStream,
    /// The job sends its pid, and waits for a byte.
    gate: UnixStream,
    witness: UnixStream,
}

impl RecorderProcess {
    pub fn start(recorder: Recorder, spool: File) -> Result<Self> {
        let (control, gate, witness) = (UnixStream::pair()?, UnixStream::pair()?, UnixStream::pair()?);
        let ours = Ends { control: control.0, gate: gate.0, witness: witness.0 };
        let theirs = Ends { control: control.1, gate: gate.1, witness: witness.1 };
        // SAFETY: this process has one thread.
        let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start the recorder")? else {
            drop(ours);
            serve(recorder, spool, theirs);
        };
        drop((recorder, theirs));
        let mut process = Self { pid: child, ends: ours };
        process.read_answer()?;
        Ok(process)
    }

    pub fn gate(&self) -> io::Result<UnixStream> {
        self.ends.gate.try_clone()
    }

    pub fn witness(&self) -> io::Result<Witness> {
        self.ends.witness.try_clone().map(|line| Witness { line, pid: self.pid })
    }

    /// Returns once the spool is complete and the job's survivors are free.
    pub fn finish(&mut self) -> Result<()> {
        self.hang_up();
        self.read_answer()
    }

    fn hang_up(&self) {
        [&self.ends.control, &self.ends.gate].iter().for_each(|socket| _ = socket.shutdown(Shutdown::Write));
    }

    fn read_answer(&mut self) -> Result<()> {
        let mut fault = vec![0];
        self.ends.control.read_exact(&mut fault).ok().context("the recorder was killed")?;
        if fault != [READY] {
            _ = self.ends.control.read_to_end(&mut fault);
            bail!("{}", String::from_utf8_lossy(&fault));
        }
        Ok(())
    }
}

impl Drop for RecorderProcess {
    fn drop(&mut self) {
        self.hang_up();
        _ = waitpid(self.pid, None);
    }
}

/// If the stand-in is killed, the control socket closes, and the recorder ends as it does after the job.
fn serve(recorder: Recorder, spool: File, Ends { mut control, gate, witness }: Ends) -> ! {
    let recording = record(recorder, spool, &mut control, gate, witness);
    let fault =
        recording.as_ref().map_or_else(|error| Some(format!("{error:#}")), |recording| recording.failure.clone());
    _ = control.write_all(&fault.map_or(vec![READY], String::into_bytes));
    _ = control.shutdown(Shutdown::Write);
    // The recording may have ended before the job, whose stand-in still needs the witness.
    _ = control.read(&mut [0]);
    std::process::exit(0)
}

fn record(
    recorder: Recorder,
    spool: File,
    control: &mut UnixStream,
    mut gate: UnixStream,
    witness: UnixStream,
) -> Result<Recording> {
    // A signal to all that are called rtrace would pass for one to the job's group. Under its old name it still works.
    _ = rtrace_daemon::take_name(c"rt-recorder");
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&nothing)?;
    dup2_stdout(&nothing)?;
    // SAFETY: it takes no pointer. Without the privilege for it, the recorder runs as any other process does.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
    thread::spawn(|| witness::serve(witness, Duration::ZERO));
    switch::listen(&spool, recorder.remote());
    control.write_all(&[READY])?;

    let mut job = [0; 4];
    gate.read_exact(&mut job).context("the job did not start")?;
    recorder.record(
        &Job::Launched(Pid::from_raw(i32::from_ne_bytes(job))),
        spool,
        move || _ = gate.write_all(&[READY]),
        control.as_fd(),
    )
}
