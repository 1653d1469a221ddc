//! The two ways in which a helper process starts: root's recorder forks one, and the daemon executes one.

#![allow(unsafe_code)]

use crate::{
    access::{Caller, Limits},
    audit,
    bpf::await_background_closes,
    log::{self, Destination},
    process::{Stderr, detach},
    session,
};
use anyhow::{Context, Result};
use nix::{
    sys::{prctl, signal::Signal},
    unistd::{ForkResult, fork},
};
use std::{
    ffi::CStr,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, ExitCode, Stdio},
};

/// The hidden subcommand that calls [`run_helper`]. It takes the options of `rtrace daemon`.
pub const HELPER_COMMAND: &str = "helper";
const PROCESS_NAME: &CStr = c"rt-helper";

/// Forks a helper for a recorder that has the privileges itself, and returns the socket to it. The calling process
/// must have one thread.
pub fn spawn() -> Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { .. } = unsafe { fork() }.context("cannot start the privileged helper")? {
        return Ok(ours);
    }
    // Lines that are in the queue already are the parent's.
    log::take_queued();
    log::queue_lines();
    let outcome = Caller::of(&theirs, None).and_then(|caller| serve(theirs, caller, Stderr::Close));
    // SAFETY: `_exit` ends the process without running any of the parent's destructors or exit handlers.
    unsafe { libc::_exit(outcome.is_err().into()) }
}

/// The command with which the daemon starts a helper, whose stdin is the caller's socket.
///
/// A fork alone would leave the helper with the daemon's async runtime, its signal handlers, and its memory of other
/// users. `/proc/self/exe` is the daemon's own program, even after an upgrade has replaced the file.
pub(crate) fn command(socket: UnixStream, limits: Limits) -> Command {
    let mut helper = Command::new("/proc/self/exe");
    helper
        .arg0(&*PROCESS_NAME.to_string_lossy())
        .arg(HELPER_COMMAND)
        .arg(format!("--max-recordings={}", limits.recordings))
        .arg(format!("--max-probes={}", limits.probes))
        .arg(format!("--max-buffers={}", limits.buffer_bytes))
        .env(log::VARIABLE, log::filter().map(ToString::to_string).unwrap_or_default())
        .stdin(OwnedFd::from(socket))
        .stdout(Stdio::null());
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { helper.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)) };
    helper
}

/// The main function of a helper that the daemon has started. The process must have one thread.
pub fn run_helper(limits: Limits) -> Result<ExitCode> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let caller = Caller::of(&socket, Some(limits)).context("only `rtrace daemon` starts this command")?;
    log::set_destination(Destination::Both);
    match serve(socket, caller, Stderr::Keep) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) => {
            audit::helper_failed(&caller, &format!("{error:#}"));
            Ok(ExitCode::FAILURE)
        }
    }
}

fn serve(socket: UnixStream, caller: Caller, stderr: Stderr) -> Result<()> {
    log::set_role("helper");
    // The default hook would print the message unescaped, or to /dev/null.
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    detach(socket.as_fd(), PROCESS_NAME, stderr)?;
    // A helper of the daemon ends when the daemon does.
    prctl::set_pdeathsig(caller.limits.map(|_| Signal::SIGTERM))?;
    let outcome = session::run(socket, caller);
    await_background_closes();
    outcome
}
