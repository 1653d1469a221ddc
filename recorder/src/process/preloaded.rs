//! Recognises rtrace's own preloaded library among a process's files.

use super::{launch::Environment, mappings::Mapping};
use nix::unistd::Pid;
use rtrace_probes::layout::ADDRESS_VARIABLE;
use std::{fs, path::Path};

/// The start of the library's file name.
pub const PRELOADED_NAME: &str = "librtrace-preload";

/// Whether the process has the library, which the loader maps before all others, and can reach the control socket.
pub fn has_in_process_probes(pid: Pid) -> bool {
    // An abstract socket belongs to a network namespace.
    let network = |pid: Pid| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    Environment::of(pid).get(&ADDRESS_VARIABLE.to_string_lossy()).is_some()
        && network(pid) == network(Pid::this())
        && Mapping::all(pid).iter().any(|mapping| is_preloaded_library(&mapping.path))
}

pub fn is_preloaded_library(path: &Path) -> bool {
    path.to_string_lossy().contains(PRELOADED_NAME)
}
