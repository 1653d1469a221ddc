//! Detects seccomp filters. On some kernels a filter sees the system call that a return probe makes.

use nix::unistd::Pid;
use procfs::process::Process;

/// Checks every thread, because filters are per thread.
pub fn has_seccomp_filter(pid: Pid) -> bool {
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks()).into_iter().flatten();
    threads.filter_map(|thread| thread.ok()?.status().ok()?.seccomp).any(|mode| mode != 0)
}
