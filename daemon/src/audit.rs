//! The daemon's audit log: who traced what. It always goes to the daemon's stderr, and so to the journal.
//!
//! Each line about a user has their `uid`, and the process id of their recorder as `caller`. Text that a user can
//! influence comes last, quoted and escaped.

use crate::{access::Caller, log::AUDIT};
use anyhow::Error;
use nix::unistd::Pid;
use std::path::{Path, PathBuf};
use tracing::{error, info, warn};

pub fn listening(socket: &Path) {
    info!(target: AUDIT, "listening on {}", socket.display());
}

pub fn stopping() {
    info!(target: AUDIT, "stopping");
}

/// An error of the daemon's that belongs to no caller.
pub fn server_failed(error: &Error) {
    error!(target: AUDIT, error = format!("{error:#}"), "cannot accept a connection");
}

pub fn connected(caller: &Caller) {
    info!(target: AUDIT, uid = %caller.uid, caller = %caller.pid, "connected");
}

/// The caller is given a process. For a launch, the program is still rtrace, and `executed` follows.
pub fn attached(caller: &Caller, pid: Pid, is_launch: bool) {
    let action = if is_launch { "launch" } else { "attach" };
    info!(target: AUDIT, uid = %caller.uid, caller = %caller.pid, %pid, program = ?program_of(pid), "{action}");
}

/// A launched process has started the job's program.
pub fn executed(caller: &Caller, pid: Pid) {
    info!(target: AUDIT, uid = %caller.uid, caller = %caller.pid, %pid, program = ?program_of(pid), "exec");
}

pub fn refused(caller: &Caller, reason: &str) {
    warn!(target: AUDIT, uid = %caller.uid, caller = %caller.pid, reason, "refused");
}

/// The helper has removed its probes and has detached from the job.
pub fn ended(caller: &Caller, error: Option<&str>) {
    match error {
        None => info!(target: AUDIT, uid = %caller.uid, caller = %caller.pid, "recording ended"),
        Some(error) => warn!(target: AUDIT, uid = %caller.uid, caller = %caller.pid, error, "recording ended"),
    }
}

pub fn helper_failed(caller: &Caller, error: &str) {
    error!(target: AUDIT, uid = %caller.uid, caller = %caller.pid, error, "helper failed");
}

fn program_of(pid: Pid) -> PathBuf {
    std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default()
}
