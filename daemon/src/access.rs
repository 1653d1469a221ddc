//! The caller's identity and limits, and the check whether the caller may trace a process.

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

/// The limits for each user of the daemon. They apply to user id 0 too, which needs the daemon only if it lacks
/// capabilities.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The recordings that a user may have at a time.
    pub recordings: usize,
    /// The probes of one recording. A probe counts once for each process that has it.
    pub probes: usize,
    /// The ring buffers of one recording, together.
    pub buffer_bytes: u64,
}

/// The recorder at the other end of a helper's socket.
#[derive(Clone, Copy)]
pub struct Caller {
    pub pid: Pid,
    pub uid: Uid,
    gid: Gid,
    /// `None` if the caller has forked the helper, and so has the same privileges.
    pub limits: Option<Limits>,
}

impl Caller {
    /// Takes the ids from the socket's peer credentials, which the kernel vouches for.
    pub fn of(socket: &UnixStream, limits: Option<Limits>) -> Result<Self> {
        let peer = getsockopt(socket, PeerCredentials)?;
        let (pid, uid, gid) = (Pid::from_raw(peer.pid()), Uid::from_raw(peer.uid()), Gid::from_raw(peer.gid()));
        Ok(Self { pid, uid, gid, limits })
    }

    /// Whether the caller is a user of the daemon, to whom all checks and limits apply.
    pub fn is_restricted(&self) -> bool {
        self.limits.is_some()
    }

    /// Fails unless the caller could `ptrace` the process. The kernel decides: opening its memory takes the same right.
    pub fn check_access(&self, pid: Pid) -> Result<()> {
        self.check_file(pid, "mem")
    }

    /// The same check of ids, capabilities and dumpability, without Yama's rule on descendants.
    pub fn check_ownership(&self, pid: Pid) -> Result<()> {
        self.check_file(pid, "auxv")
    }

    /// Tries to open a file with the caller's ids and no capabilities.
    fn can_open(&self, path: &str) -> Result<bool> {
        let (own_uid, own_gid, own) = (Uid::effective(), Gid::effective(), capabilities(None)?);
        let attempt = || {
            setegid(self.gid).and_then(|()| seteuid(self.uid))?;
            // If the caller is root, the change of ids has not cleared the capabilities.
            set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..own })?;
            anyhow::Ok(File::open(path).is_ok())
        };
        let outcome = attempt();
        seteuid(own_uid)?;
        set_capabilities(None, own)?;
        setegid(own_gid)?;
        // Each change of ids clears the parent-death signal, which ends a helper when its daemon ends.
        prctl::set_pdeathsig(Signal::SIGTERM)?;
        outcome
    }

    fn check_file(&self, pid: Pid, name: &str) -> Result<()> {
        if !self.is_restricted() || self.can_open(&format!("/proc/{pid}/{name}"))? {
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

/// The id of a pidfd's process. This fails once the process has been reaped, so the id cannot have been reused between
/// two calls that succeed.
pub fn pid_of(pidfd: &OwnedFd) -> Result<Pid> {
    let fdinfo = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
    let pid = fdinfo.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    let pid: i32 = pid.with_context(|| format!("{MALFORMED}: a process is named by a pidfd"))?;
    ensure!(pid > 0, "the process has ended, or lies outside the daemon's PID namespace");
    let status = Process::new(pid).and_then(|process| process.status()).ok().context("the process has ended")?;
    ensure!(status.tgid == pid, "{MALFORMED}: its pidfd is a thread's");
    Ok(Pid::from_raw(pid))
}
