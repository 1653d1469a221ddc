//! Waits for the job, passes signals on to it, and mirrors its stops and its exit status.

use super::{orphans::Orphans, signal_monitor::SignalMonitor, signals};
use crate::message::tell;
use anyhow::Result;
use nix::{
    sys::{
        signal::{SigSet, Signal, raise},
        signalfd::SignalFd,
    },
    unistd::{Pid, getpgid, getpgrp},
};
use std::{
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};
use tracing::{debug, info};

const INTERRUPTS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

/// Returns when the job has ended, and its `orphans` too. All signals must be blocked.
pub fn wait_for(job: Pid, mut monitor: SignalMonitor, orphans: Option<&Orphans>) -> Result<ExitStatus> {
    let incoming = SignalFd::new(&SigSet::all())?;
    let mut is_interrupted = false;
    loop {
        orphans.inspect(|orphans| _ = orphans.reap(job));
        match signals::poll_child(job)?.map(ExitStatus::from_raw) {
            Some(status) if status.stopped_signal().is_none() => {
                info!(%status, "the job has ended");
                orphans
                    .filter(|_| !is_interrupted)
                    .map_or(Ok(()), |orphans| wait_for_orphans(orphans, job, &incoming))?;
                return Ok(status);
            }
            Some(status) => {
                monitor.watch(Some(job));
                suspend(status)?;
                monitor.watch(None);
            }
            None => {}
        }
        let Some(info) = incoming.read_signal()? else { continue };
        let (signal, sender) = (info.ssi_signo.cast_signed(), Pid::from_raw(info.ssi_pid.cast_signed()));
        // The kernel names this process as the sender of the SIGXFSZ or SIGPIPE that one of its own writes has caused.
        if signal == libc::SIGCHLD || sender == monitor.pid || sender == Pid::this() {
            continue;
        }
        is_interrupted |= INTERRUPTS.contains(&signal);
        // The job must not get a signal twice: at a second interrupt, mpirun kills the ranks at once.
        if !(monitor.has_received(signal, sender) && getpgid(Some(job)) == Ok(getpgrp())) {
            signals::send(job, signal);
            debug!(signal, %sender, "passed a signal on to the job");
        }
    }
}

/// An interrupt ends the wait, and the recording. The orphans go on untraced, unless it has reached them too.
fn wait_for_orphans(orphans: &Orphans, job: Pid, incoming: &SignalFd) -> Result<()> {
    while !orphans.reap(job).is_empty() {
        if incoming.read_signal()?.is_some_and(|info| INTERRUPTS.contains(&info.ssi_signo.cast_signed())) {
            break;
        }
    }
    Ok(())
}

/// Stops this process with the signal that has stopped the job, and returns when it is continued.
fn suspend(status: ExitStatus) -> Result<()> {
    let signal = Signal::try_from(status.stopped_signal().unwrap_or(libc::SIGSTOP))?;
    raise(signal)?;
    SigSet::from(signal).thread_unblock()?;
    Ok(SigSet::from(signal).thread_block()?)
}

/// The job's exit status. An error in writing the result takes its place only if the job has succeeded.
pub fn exit_code(status: ExitStatus, written: Result<()>) -> Result<ExitCode> {
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    match written {
        Err(error) if code != 0 => tell(format_args!("{error:#}")),
        written => written?,
    }
    Ok(ExitCode::from(code as u8))
}
