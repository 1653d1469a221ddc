//! Who is asking, and what they may have.

use crate::validation::MALFORMED;
use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::{
        prctl,
        signal::Signal,
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::{Gid, Pid, Uid, setegid, seteuid},
};
use procfs::process::Process;
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use std::{
    fs::{self, File},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
};

/// For each user of the daemon. Root has no need of that, unless it lacks capabilities, and then it is as any other.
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
    /// `None` for one who has the helper's privileges anyway.
    pub limits: Option<Limits>,
}

impl Caller {
    /// As the kernel knows the other end of the socket.
    pub fn of(socket: &UnixStream, limits: Option<Limits>) -> Result<Self> {
        let peer = getsockopt(socket, PeerCredentials)?;
        let (pid, uid, gid) = (Pid::from_raw(peer.pid()), Uid::from_raw(peer.uid()), Gid::from_raw(peer.gid()));
        Ok(Self { pid, uid, gid, limits })
    }

    /// The kernel decides: opening a process's memory takes the same right as `ptrace`.
    pub fn check_access(&self, pid: Pid) -> Result<()> {
        self.check_file(pid, "mem")
    }

    /// The same check of ids, capabilities and dumpability, without Yama's of who descends from whom.
    pub fn check_ownership(&self, pid: Pid) -> Result<()> {
        self.check_file(pid, "auxv")
    }

    fn can_open(&self, path: &str) -> Result<bool> {
        let (own_uid, own_gid, own) = (Uid::effective(), Gid::effective(), capabilities(None)?);
        let attempt = || {
            setegid(self.gid).and_then(|()| seteuid(self.uid))?;
            // The change of ids has not cleared them if the caller is root.
            set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..own })?;
            anyhow::Ok(File::open(path).is_ok())
        };
        let outcome = attempt();
        seteuid(own_uid)?;
        set_capabilities(None, own)?;
        setegid(own_gid)?;
        // Each change of ids clears it. It ends a helper with its daemon.
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        outcome
    }

    fn check_file(&self, pid: Pid, name: &str) -> Result<()> {
        if self.limits.is_none() || self.can_open(&format!("/proc/{pid}/{name}"))? {
            return Ok(());
        }
        let status = Process::new(pid.as_raw()).and_then(|process| process.status()).ok().context("it has ended")?;
        match status.ruid {
            0 if !self.uid.is_root() => bail!("it belongs to root"),
            owner if owner != self.uid.as_raw() => bail!("it belongs to another user ({owner})"),
            _ if status.euid != status.ruid || status.suid != status.ruid => bail!("it runs a setuid program"),
            _ => bail!("you may not ptrace it: it has privileges, or kernel.yama.ptrace_scope forbids it"),
        }
    }
}

/// It fails once the process has been reaped, so an id that it gives twice was that process's in between.
pub fn pid_of(pidfd: &OwnedFd) -> Result<Pid> {
    let metadata = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
    let pid = metadata.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    let pid: i32 = pid.with_context(|| format!("{MALFORMED}: a process is named by a pidfd"))?;
    ensure!(pid > 0, "the process has ended, or lies outside the daemon's PID namespace");
    let status = Process::new(pid).and_then(|process| process.status()).ok().context("the process has ended")?;
    ensure!(status.tgid == pid, "{MALFORMED}: its pidfd is a thread's");
    Ok(Pid::from_raw(pid))
}
