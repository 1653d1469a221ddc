//! Behaves towards the shell as the job does.

use super::{signals, witness::Witness};
use anyhow::Result;
use nix::{
    sys::{
        signal::{SigSet, Signal, raise},
        signalfd::SignalFd,
    },
    unistd::{Pid, getpgid, getpgrp},
};
use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

pub fn wait_for(job: Pid, mut witness: Witness) -> Result<ExitStatus> {
    let incoming = SignalFd::new(&SigSet::all())?;
    loop {
        match signals::poll_child(job)?.map(ExitStatus::from_raw) {
            Some(status) if status.stopped_signal().is_none() => return Ok(status),
            Some(status) => {
                witness.watch(Some(job));
                suspend(status)?;
                witness.watch(None);
            }
            None => {}
        }
        let Some(info) = incoming.read_signal()? else { continue };
        let (signal, sender) = (info.ssi_signo.cast_signed(), Pid::from_raw(info.ssi_pid.cast_signed()));
        // The kernel names this process as the sender of the SIGXFSZ or SIGPIPE that one of its own writes has caused.
        if signal == libc::SIGCHLD || sender == witness.pid || sender == Pid::this() {
            continue;
        }
        // Twice is not harmless: mpirun takes a second interrupt as the order to kill the ranks at once.
        if !(witness.also_got(signal, sender) && getpgid(Some(job)) == Ok(getpgrp())) {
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
