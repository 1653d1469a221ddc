//! Finds out whether a process has rtrace's preloaded library, and keeps it from programs that cannot load it.

use super::{launch::Environment, mappings::Mapping, memory::Memory, seccomp::has_own_seccomp_filter};
use nix::unistd::Pid;
use procfs::process::Process;
use rtrace_binary::elf::{self, Image};
use rtrace_probes::layout::ADDRESS_VARIABLE;
use std::{
    fs::{self, File},
    path::Path,
};
use tracing::info;

/// The start of the library's file name.
pub const PRELOADED_NAME: &str = "librtrace-preload";

/// Whether the process has the library, which the loader maps before all others, and can reach the control socket.
pub fn has_in_process_probes(pid: Pid) -> bool {
    Environment::of(pid).get(&ADDRESS_VARIABLE.to_string_lossy()).is_some()
        && can_reach_recorder(pid)
        && Mapping::all(pid).iter().any(|mapping| is_preloaded_library(&mapping.path))
}

/// An abstract socket belongs to a network namespace.
pub fn can_reach_recorder(pid: Pid) -> bool {
    let network = |pid: Pid| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    network(pid) == network(Pid::this())
}

pub fn is_preloaded_library(path: &Path) -> bool {
    path.to_string_lossy().contains(PRELOADED_NAME)
}

/// For a process that is stopped at its exec: returns whether it is going to load the library. If its loader would
/// complain about the library or fail, as in a container or with musl, the library is taken out of `LD_PRELOAD`. So it
/// is under a seccomp filter of the job's own, unless the library `is_required`.
pub fn vet_preload(pid: Pid, is_required: bool) -> bool {
    let environment = Environment::of(pid);
    let mut entries = environment.get("LD_PRELOAD").unwrap_or_default().split(|byte| b": ".contains(byte));
    // The path of a memfd is a link to its name.
    let is_own = |entry: &&str| is_preloaded_library(&fs::read_link(entry).unwrap_or_else(|_| entry.into()));
    let Some(entry) = entries.find_map(|entry| str::from_utf8(entry).ok().filter(is_own)) else {
        return false;
    };
    let program = File::open(format!("/proc/{pid}/exe")).and_then(|file| elf::map(&file));
    let is_glibc = |image: Image<'_>| image.interpreter().map(|path| !path.contains("musl"));
    let fits = match program.as_deref().map(Image::parse) {
        // A static program ignores the variable, and its children may need it.
        Ok(Some(image)) => match is_glibc(image) {
            Some(is_glibc) => is_glibc,
            None => return false,
        },
        Ok(None) => false,
        Err(_) => true,
    };
    if fits && Path::new(&format!("/proc/{pid}/root{entry}")).exists() && (is_required || !has_own_seccomp_filter(pid))
    {
        return true;
    }
    info!("process {pid} does not get the preloaded library");
    blank_in_environment(pid, entry).is_none()
}

/// The loader skips the colons that replace the entry.
fn blank_in_environment(pid: Pid, entry: &str) -> Option<()> {
    let (stat, memory) = (Process::new(pid.as_raw()).ok()?.stat().ok()?, Memory::writable(pid).ok()?);
    let (start, end) = stat.env_start.zip(stat.env_end)?;
    let all = memory.bytes(start, end.checked_sub(start)? as usize)?;
    let mut variables = all
        .split_inclusive(|&byte| byte == 0)
        .scan(start, |next, variable| Some((std::mem::replace(next, *next + variable.len() as u64), variable)));
    let (address, variable) = variables.find(|(_, variable)| variable.starts_with(b"LD_PRELOAD="))?;
    let within = memchr::memmem::find(variable, entry.as_bytes())?;
    memory.write(address + within as u64, ":".repeat(entry.len()).as_bytes()).ok()
}
