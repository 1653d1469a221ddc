//! The recorder's process under `rtrace run`, and the supervisor's sockets to it.

#![allow(unsafe_code)]

use crate::{
    supervisor::signal_monitor::{self, SignalMonitor},
    switch,
};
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

/// Dropping this waits until the process has ended.
pub struct RecorderProcess {
    pid: Pid,
    sockets: Sockets,
}

struct Sockets {
    /// The recorder sends `READY` at its start. When the supervisor shuts this socket down, the recorder stops, and
    /// sends its error message, or `READY` if it has none.
    control: UnixStream,
    /// The job's process sends its id here, and waits for a byte before it starts its program.
    start: UnixStream,
    monitor: UnixStream,
}

impl RecorderProcess {
    pub fn start(recorder: Recorder, spool: File) -> Result<Self> {
        let (control, start, monitor) = (UnixStream::pair()?, UnixStream::pair()?, UnixStream::pair()?);
        let ours = Sockets { control: control.0, start: start.0, monitor: monitor.0 };
        let theirs = Sockets { control: control.1, start: start.1, monitor: monitor.1 };
        // SAFETY: this process has one thread.
        let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start the recorder")? else {
            drop(ours);
            serve(recorder, spool, theirs);
        };
        drop((recorder, theirs));
        let mut process = Self { pid: child, sockets: ours };
        process.read_answer()?;
        Ok(process)
    }

    /// A function for the job's process to call between fork and exec. It returns when the recorder has attached.
    pub fn attach_waiter(&self) -> io::Result<impl FnMut() -> io::Result<()> + use<>> {
        let mut socket = self.sockets.start.try_clone()?;
        Ok(move || socket.write_all(&std::process::id().to_ne_bytes()).and_then(|()| socket.read_exact(&mut [0])))
    }

    pub fn signal_monitor(&self) -> io::Result<SignalMonitor> {
        self.sockets.monitor.try_clone().map(|socket| SignalMonitor { socket, pid: self.pid })
    }

    /// Returns once the spool is complete and rtrace has detached from the processes that outlive the job.
    pub fn finish(&mut self) -> Result<()> {
        self.hang_up();
        self.read_answer()
    }

    fn hang_up(&self) {
        [&self.sockets.control, &self.sockets.start].iter().for_each(|socket| _ = socket.shutdown(Shutdown::Write));
    }

    fn read_answer(&mut self) -> Result<()> {
        let mut error = vec![0];
        self.sockets.control.read_exact(&mut error).ok().context("the recorder was killed")?;
        if error != [READY] {
            _ = self.sockets.control.read_to_end(&mut error);
            bail!("{}", String::from_utf8_lossy(&error));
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

/// If the supervisor is killed, its `control` socket closes, and the recorder ends as it does after the job.
fn serve(recorder: Recorder, spool: File, Sockets { mut control, start, monitor }: Sockets) -> ! {
    let recording = record(recorder, spool, &mut control, start, monitor);
    let error =
        recording.as_ref().map_or_else(|error| Some(format!("{error:#}")), |recording| recording.failure.clone());
    _ = control.write_all(&error.map_or(vec![READY], String::into_bytes));
    _ = control.shutdown(Shutdown::Write);
    // The recording may have ended before the job, whose supervisor still needs the signal monitor.
    _ = control.read(&mut [0]);
    std::process::exit(0)
}

fn record(
    recorder: Recorder,
    spool: File,
    control: &mut UnixStream,
    mut start: UnixStream,
    monitor: UnixStream,
) -> Result<Recording> {
    rtrace_daemon::log::set_role("recorder");
    // Otherwise `killall rtrace` would reach the signal monitor too, and look like a signal to the job's group.
    rtrace_daemon::set_process_name(c"rt-recorder");
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null)?;
    dup2_stdout(&null)?;
    // Without the privilege to raise its priority, the recorder runs at the usual one.
    // SAFETY: `setpriority` takes no pointer.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, NICENESS) };
    thread::spawn(|| signal_monitor::serve(monitor, Duration::ZERO));
    switch::listen(&spool, &recorder);
    control.write_all(&[READY])?;

    let mut job = [0; 4];
    start.read_exact(&mut job).context("the job did not start")?;
    let job = Pid::from_raw(i32::from_ne_bytes(job));
    tracing::info!(%job, "recording");
    recorder.record(&Job::Launched(job), spool, move || _ = start.write_all(&[READY]), control.as_fd())
}
