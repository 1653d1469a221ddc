//! Behaves towards the shell as the job does.

use super::{recorder::RecorderProcess, signals};
use anyhow::Result;
use nix::{
    sys::{
        signal::{SigSet, Signal, raise},
        signalfd::SignalFd,
    },
    unistd::{Pid, getpgid, getpgrp},
};
use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

pub fn wait_for(job: Pid, recorder: &mut RecorderProcess) -> Result<ExitStatus> {
    let incoming = SignalFd::new(&SigSet::all())?;
    loop {
        match signals::poll_child(job)?.map(ExitStatus::from_raw) {
            Some(status) if status.stopped_signal().is_none() => return Ok(status),
            Some(status) => suspend(status)?,
            None => {}
        }
        let Some(signal) = incoming.read_signal()?.map(|info| info.ssi_signo.cast_signed()) else { continue };
        // Twice is not harmless: mpirun takes a second interrupt as the order to kill the ranks at once.
        let has_it = signal == libc::SIGCHLD || recorder.also_got(signal as u8) && getpgid(Some(job)) == Ok(getpgrp());
        if !has_it {
            signals::send(job, signal);
        }
    }
}

/// Stops as the job has, and returns when continued.
fn suspend(status: ExitStatus) -> Result<()> {
    let signal = Signal::try_from(status.stopped_signal().unwrap_or(libc::SIGSTOP))?;
    raise(signal)?;
    SigSet::from(signal).thread_unblock()?;
    Ok(SigSet::from(signal).thread_block()?)
}
