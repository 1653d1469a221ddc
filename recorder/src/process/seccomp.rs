//! Detects seccomp filters. On some kernels a filter sees the system call that a return probe makes.

use nix::unistd::Pid;
use procfs::process::Process;
use std::{fs, path::PathBuf};

/// Checks every thread, because filters are per thread.
pub fn has_seccomp_filter(pid: Pid) -> bool {
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks()).into_iter().flatten();
    threads.filter_map(|thread| thread.ok()?.status().ok()?.seccomp).any(|mode| mode != 0)
}

/// Whether the job has installed a filter of its own, beyond those of a container that the recorder is in too. It may
/// end the process for a system call of the preloaded library.
pub fn has_own_seccomp_filter(pid: Pid) -> bool {
    // Linux 5.9 and later count the filters.
    let filters = |folder: PathBuf| {
        let status = fs::read_to_string(folder.join("status")).unwrap_or_default();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u32>().ok());
        field("Seccomp_filters:").or(field("Seccomp:")).unwrap_or(0)
    };
    let (own, threads) = (filters("/proc/self".into()), fs::read_dir(format!("/proc/{pid}/task")));
    threads.into_iter().flatten().flatten().any(|thread| filters(thread.path()) > own)
}
