//! Who is asking, and what they may have.

use anyhow::{Context, Result, bail};
use nix::{
    sys::{
        prctl,
        signal::Signal,
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::{Gid, Pid, Uid, setegid, seteuid},
};
use procfs::process::Process;
use std::{
    fs::{self, File},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
};

/// For each user but root.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub recordings: usize,
    /// The others are for one recording. A probe counts once for each process that has it.
    pub probes: usize,
    pub buffer_bytes: u64,
}

#[derive(Clone, Copy)]
pub struct Caller {
    pub pid: Pid,
    pub uid: Uid,
    gid: Gid,
    /// `None` for one who has the keeper's privileges anyway.
    pub limits: Option<Limits>,
}

impl Caller {
    /// As the kernel knows the other end of the socket.
    pub fn of(socket: &UnixStream, limits: Option<Limits>) -> Result<Self> {
        let peer = getsockopt(socket, PeerCredentials)?;
        let (pid, uid, gid) = (Pid::from_raw(peer.pid()), Uid::from_raw(peer.uid()), Gid::from_raw(peer.gid()));
        Ok(Self { pid, uid, gid, limits: limits.filter(|_| !uid.is_root()) })
    }

    /// The kernel decides: opening a process's memory takes the same right as `ptrace`.
    pub fn check_access(&self, pid: Pid) -> Result<()> {
        if self.limits.is_none() {
            return Ok(());
        }
        let (own_uid, own_gid) = (Uid::effective(), Gid::effective());
        let memory =
            setegid(self.gid).and_then(|()| seteuid(self.uid)).map(|()| File::open(format!("/proc/{pid}/mem")));
        seteuid(own_uid).and_then(|()| setegid(own_gid))?;
        // Each change of ids clears it. It ends a keeper with its daemon.
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        if memory?.is_ok() {
            return Ok(());
        }
        let status = Process::new(pid.as_raw()).and_then(|process| process.status()).ok().context("it has ended")?;
        match status.ruid {
            0 => bail!("it belongs to root"),
            owner if owner != self.uid.as_raw() => bail!("it belongs to another user ({owner})"),
            _ if status.euid != status.ruid || status.suid != status.ruid => bail!("it runs a setuid program"),
            _ => bail!("you may not ptrace it: it has privileges, or kernel.yama.ptrace_scope forbids it"),
        }
    }
}

/// It fails once the process has been reaped, so an id that it gives twice was that process's in between.
pub fn pid_of(pidfd: &OwnedFd) -> Result<Pid> {
    let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
    let pid = facts.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    match pid.context("the request is malformed: a process is named by a pidfd")? {
        ..=0 => bail!("the process has ended, or lies outside the daemon's PID namespace"),
        pid => Ok(Pid::from_raw(pid)),
    }
}
