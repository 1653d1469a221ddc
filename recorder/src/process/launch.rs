//! The command line and the environment of a process.

use nix::unistd::Pid;
use rtrace_spool::{Launch, Placement};
use std::{ffi::OsString, fs, os::unix::ffi::OsStringExt, path::PathBuf};

/// The command line is truncated, because an OTF2 record must fit in a chunk.
const MAX_ARGUMENTS: usize = 256;
const MAX_ARGUMENT_BYTES: usize = 2048;

/// In each list the innermost launcher's variable comes first: `mpirun` may itself run under Slurm.
const RANK: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];
const SIZE: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
const JOB: [&str; 4] = ["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME", "PMI_JOBID"];

/// The NUL-terminated strings in a file under `/proc/PID`. The list is empty if the process has gone.
fn strings(pid: Pid, file: &str) -> Vec<Vec<u8>> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    bytes.strip_suffix(&[0]).map_or(vec![], |all| all.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect())
}

pub struct Environment(Vec<Vec<u8>>);

impl Environment {
    pub fn of(pid: Pid) -> Self {
        Self(strings(pid, "environ"))
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    /// The folders in a variable such as `PATH`.
    pub fn folders(&self, name: &str) -> Vec<PathBuf> {
        self.get(name).map_or(vec![], |list| std::env::split_paths(&OsString::from_vec(list.to_vec())).collect())
    }

    fn first<T: std::str::FromStr>(&self, names: &[&str]) -> Option<T> {
        str::from_utf8(names.iter().find_map(|name| self.get(name))?).ok()?.parse().ok()
    }
}

/// The process's command line, and the rank that an MPI launcher has given it.
pub fn describe_launch(pid: Pid) -> Launch {
    let environment = Environment::of(pid);
    let text = |argument: &Vec<u8>| String::from_utf8_lossy(&argument[..argument.len().min(MAX_ARGUMENT_BYTES)]).into();
    Launch {
        pid: pid.as_raw().cast_unsigned(),
        time: crate::clock::now(),
        arguments: strings(pid, "cmdline").iter().take(MAX_ARGUMENTS).map(text).collect(),
        placement: Placement {
            job: environment.first(&JOB),
            rank: environment.first(&RANK),
            size: environment.first(&SIZE),
        },
    }
}
