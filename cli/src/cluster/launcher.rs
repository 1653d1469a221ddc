//! `rtrace run` on a launcher that spans hosts. It has each rank started as by `rtrace exec`, and merges the spools.

use super::{errand, options, spools};
use crate::{
    arguments::{Run, Tracing},
    folder::{self, file_name},
    run::{
        self, job,
        signals::{self, Inherited},
        stand_in,
        witness::Witness,
    },
    user::Caller,
};
use anyhow::{Result, ensure};
use nix::unistd::gethostname;
use std::{
    env,
    ffi::OsString,
    path::PathBuf,
    process::{Command, ExitCode},
};

/// In these a batch system, or the user, gives `mpirun` its hosts.
const HOST_LISTS: [&str; 5] = ["PBS_NODEFILE", "PE_HOSTFILE", "LSB_MCPU_HOSTS", "OAR_NODEFILE", "HYDRA_HOST_FILE"];
/// Open MPI 4 and 5 start each rank through the command in these.
const AGENTS: [&str; 2] = ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"];
const BY_HAND: &str = "put `rtrace exec -o DIR --` before the program, in place of `rtrace run` before the launcher";

#[derive(Clone, Copy)]
pub enum Launcher {
    OpenMpi,
    Hydra,
    Slurm,
}

/// The folder for the hosts' spools. Under `sudo`, it is the caller's.
pub fn prepare_folder(tracing: &Tracing, caller: Option<&Caller>) -> Result<PathBuf> {
    tracing.selection(caller)?;
    Caller::acting(caller, || Ok(folder::prepare(tracing.output.clone(), tracing.archive.force, None)?.0))
}

impl Launcher {
    /// `None` for a command whose processes all descend from it.
    pub fn across_hosts(command: &[OsString]) -> Option<Self> {
        let program = job::find(&command[0]).ok()?.canonicalize().ok()?;
        let launcher = match &*file_name(&program) {
            "srun" => return Some(Self::Slurm),
            "mpiexec.hydra" => Self::Hydra,
            "orterun" | "prterun" | "prte" => Self::OpenMpi,
            "mpirun" if program.with_file_name("ompi_info").exists() => Self::OpenMpi,
            _ => return None,
        };
        // What follows the last program is its own.
        let last =
            options::programs(command, if let Self::Hydra = launcher { options::hydra } else { options::open_mpi })
                .pop();
        let own = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let is_elsewhere = options::name_other_hosts(&command[..last.map_or(command.len(), |at| at + 1)], &own)
            || env::var("SLURM_JOB_NODELIST").is_ok_and(|hosts| hosts != own.split('.').next().unwrap_or(&own))
            || HOST_LISTS.iter().filter_map(env::var_os).any(|file| options::lists_other_hosts(file.as_ref(), &own));
        is_elsewhere.then_some(launcher)
    }

    /// Slurm and MPICH have no setting that wraps a rank, so the prefix goes into their command lines.
    fn hooked(self, command: &[OsString], prefix: &[OsString], caller: Option<&Caller>) -> Result<Command> {
        let values = match self {
            Self::Hydra => options::hydra,
            Self::Slurm => options::slurm,
            Self::OpenMpi => {
                ensure!(
                    !prefix[0].as_encoded_bytes().contains(&b' '),
                    "Open MPI's hook cannot take rtrace's path, which has a space; {BY_HAND}"
                );
                let mut launcher = job::command(command, caller, None);
                AGENTS.iter().for_each(|name| {
                    _ = launcher.env(name, [prefix, env::var_os(name).as_slice()].concat().join(" ".as_ref()))
                });
                return Ok(launcher);
            }
        };
        let (places, mut words) = (options::programs(command, values), command.to_vec());
        let is_program = |&at: &usize| {
            job::find(&command[at]).is_ok() || job::find(PathBuf::from(".").join(&command[at]).as_ref()).is_ok()
        };
        ensure!(
            !places.is_empty() && places.iter().all(is_program),
            "cannot find the program in the launcher's command line; {BY_HAND}"
        );
        places.into_iter().rev().for_each(|at| _ = words.splice(at..at, prefix.iter().cloned()));
        Ok(job::command(&words, caller, None))
    }

    /// `words` is rtrace's own command line.
    pub fn run(
        self,
        Run { tracing, command, .. }: Run,
        words: &[OsString],
        caller: Option<&Caller>,
    ) -> Result<ExitCode> {
        // A refusal must not cost an earlier recording.
        self.hooked(&command, &[env::current_exe()?.into()], caller)?;
        let folder = prepare_folder(&tracing, caller)?;
        let launcher =
            self.hooked(&command, &errand::prefix(&words[..words.len() - command.len()], &folder)?, caller)?;
        caller.map_or(Ok(()), Caller::become_them)?;
        let (inherited, witness) = (Inherited::take_over()?, Witness::fork()?);
        let status = stand_in::wait_for(job::start(launcher, inherited, || Ok(()))?, witness)?;
        signals::allow_interruption()?;
        run::exit_code(status, spools::merge_all(&folder, tracing.archive))
    }
}
