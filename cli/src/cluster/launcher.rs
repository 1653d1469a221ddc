//! Recognises MPI launchers, and tells whether a command may start ranks on other hosts.

use super::launcher_options as options;
use crate::{folder::file_name, supervisor::job};
use nix::unistd::gethostname;
use std::{env, ffi::OsString};

/// Variables through which a batch system, or the user, gives `mpirun` a file with its hosts. A value that is not a
/// file is assumed to name other hosts.
const HOST_LISTS: [&str; 9] = [
    "PBS_NODEFILE",
    "PE_HOSTFILE",
    "LSB_MCPU_HOSTS",
    "LOADL_HOSTFILE",
    "COBALT_NODEFILE",
    "OAR_NODEFILE",
    "HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOST_FILE",
    "I_MPI_HYDRA_HOSTS_GROUP",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    OpenMpi,
    /// The launcher of MPICH, MVAPICH and Intel MPI.
    Hydra,
    Slurm,
    Pals,
    Jsrun,
    /// TACC's script, which starts the launcher of the MPI that is loaded.
    Ibrun,
    Flux,
}

impl Launcher {
    /// The command's launcher, or `None` if all of the job's processes will be descendants of the command.
    pub fn across_hosts(command: &[OsString]) -> Option<Self> {
        let found = job::find(&command[0]).ok()?;
        let program = found.canonicalize().ok()?;
        let is_beside = |name| program.with_file_name(name).exists();
        let launcher = [&program, &found].into_iter().find_map(|path| match &*file_name(path) {
            "srun" => Some(Self::Slurm),
            "jsrun" => Some(Self::Jsrun),
            "ibrun" => Some(Self::Ibrun),
            "flux" if command.iter().any(|word| word == "run") => Some(Self::Flux),
            "mpiexec.hydra" => Some(Self::Hydra),
            "orterun" | "prterun" | "prte" => Some(Self::OpenMpi),
            "mpirun" | "mpiexec" | "aprun" if is_beside("palstat") || program.iter().any(|part| part == "pals") => {
                Some(Self::Pals)
            }
            "mpirun" if is_beside("ompi_info") => Some(Self::OpenMpi),
            // Intel's `mpirun` is a script, and its `mpiexec` is a copy, so neither is a link to `mpiexec.hydra`.
            "mpirun" | "mpiexec" if is_beside("mpiexec.hydra") => Some(Self::Hydra),
            _ => None,
        })?;
        let programs = match launcher {
            Self::Hydra => options::programs(command, options::hydra),
            Self::OpenMpi => options::programs(command, options::open_mpi),
            _ => return Some(launcher),
        };
        // The words after the last program are that program's arguments.
        let end = programs.and_then(|mut positions| positions.pop()).map_or(command.len(), |at| at + 1);
        let this_host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let is_elsewhere = options::name_other_hosts(&command[..end], &this_host)
            || env::var("SLURM_JOB_NODELIST")
                .is_ok_and(|hosts| hosts != this_host.split('.').next().unwrap_or(&this_host))
            || HOST_LISTS
                .iter()
                .filter_map(env::var_os)
                .any(|file| options::lists_other_hosts(file.as_ref(), &this_host));
        is_elsewhere.then_some(launcher)
    }

    /// The variables that the launcher sets for a rank, and for none of its own daemons. A name that ends in `=` counts
    /// only if its value is the process's own id: Slurm also sets `SLURM_TASK_PID` for task prologs.
    pub(super) fn rank_variables(self) -> &'static [&'static str] {
        match self {
            Self::OpenMpi => &["OMPI_COMM_WORLD_RANK"],
            Self::Hydra => &["MPI_LOCALRANKID"],
            Self::Slurm => &["SLURM_TASK_PID="],
            Self::Pals => &["PALS_RANKID"],
            Self::Jsrun => &["JSM_NAMESPACE_RANK"],
            Self::Ibrun => &["MPI_LOCALRANKID", "MPIRUN_RANK", "OMPI_COMM_WORLD_RANK"],
            Self::Flux => &["FLUX_TASK_RANK"],
        }
    }
}
