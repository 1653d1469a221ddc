//! What recording needs of the machine, and the fix for each thing that is missing.

pub use crate::bpf::{filters_by_process, return_probes_are_safe};

use crate::bpf;
use anyhow::{Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use procfs::process::Process;
use rustix::{
    process::{PidfdFlags, getpid, pidfd_open},
    thread::CapabilitySet,
};
use std::path::Path;

pub const NO_PTRACE: &str = "cannot follow the job with ptrace; start rtrace outside any debugger or tracer, and \
                             with kernel.yama.ptrace_scope below 3";

pub struct Requirement {
    pub name: &'static str,
    pub is_met: fn() -> bool,
    /// The cause and the fix.
    pub remedy: &'static str,
}

/// Each requirement can be tested only if the earlier ones are met.
pub const REQUIREMENTS: [Requirement; 5] = [
    Requirement {
        name: "/proc",
        is_met: || Process::myself().is_ok_and(|me| me.pid.cast_unsigned() == std::process::id()),
        remedy: "/proc is missing or belongs to another PID namespace; mount it with `mount -t proc proc /proc`",
    },
    Requirement {
        name: "privilege",
        is_met: is_privileged,
        remedy: "probes need root (CAP_SYS_ADMIN and CAP_SYS_PTRACE); run rtrace with sudo (the job still runs as you), \
            or ask an administrator to start `rtrace daemon`; until then, `rtrace run` works without eBPF",
    },
    Requirement {
        name: "process descriptors",
        is_met: || pidfd_open(getpid(), PidfdFlags::empty()).is_ok(),
        remedy: "the kernel has no pidfd_open(), or a container forbids it; use Linux 5.15 or later, or a privileged \
            container, or record only MPI calls with --fast",
    },
    Requirement {
        name: "kernel type information",
        is_met: || Path::new("/sys/kernel/btf/vmlinux").exists(),
        remedy: "/sys/kernel/btf/vmlinux is missing; mount /sys, or boot a kernel built with CONFIG_DEBUG_INFO_BTF, \
            or record only MPI calls with --fast",
    },
    Requirement {
        name: "uprobes",
        is_met: bpf::has_probes,
        remedy: "the kernel has no uprobes with BPF cookies, or a container forbids bpf(); use Linux 5.15 or later, or a \
            privileged container, or record only MPI calls with --fast",
    },
];

pub fn is_privileged() -> bool {
    const NEEDED: u64 = CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_PTRACE).bits();
    Process::myself().and_then(|me| me.status()).is_ok_and(|status| status.capeff & NEEDED == NEEDED)
}

pub fn check() -> Result<()> {
    match REQUIREMENTS.iter().find(|requirement| !(requirement.is_met)()) {
        Some(missing) => bail!(missing.remedy),
        None => Ok(()),
    }
}

/// Raises this process's limit on open files to the hard limit. A process that has yet to start the job must not call
/// this, since the job would inherit the limit.
pub fn allow_most_files() -> nix::Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)
}
