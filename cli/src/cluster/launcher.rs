//! `rtrace run` on a launcher that spans hosts. It has each rank started as by `rtrace exec`, and merges the spools.

use super::{
    audit::{Audit, TASK_PROLOG},
    errand, options, spools,
};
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
use anyhow::{Result, bail, ensure};
use nix::unistd::gethostname;
use object::{
    Endianness, ReadCache,
    elf::{FileHeader64, PT_INTERP},
    read::elf::{FileHeader, ProgramHeader},
};
use std::{
    env,
    ffi::{OsStr, OsString},
    fs::File,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

/// In these a batch system, or the user, gives `mpirun` a file with its hosts. What is no file may name any.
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
/// Open MPI 4 and 5 start each rank through the command in these.
const AGENTS: [&str; 2] = ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"];
/// With these `srun` copies the first word of its command, or looks for it in a container.
const SLURM_RELOCATIONS: [&str; 4] = ["SLURM_BCAST", "SRUN_CONTAINER", "SRUN_CONTAINER_ID", "SRUN_RUNTIME"];
const BY_HAND: &str = "put `rtrace exec -o DIR --` before the program, in place of `rtrace run` before the launcher";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Launcher {
    OpenMpi,
    /// MPICH's, MVAPICH's and Intel's.
    Hydra,
    Slurm,
    Pals,
    Jsrun,
    /// TACC's script, which starts the launcher of the MPI that is loaded.
    Ibrun,
    Flux,
}

/// How rtrace gets in front of each rank.
enum Route {
    /// The launcher's own hook.
    Agent,
    Environment,
    /// Its words go before the programs at these places.
    CommandLine(Vec<usize>),
}

/// The folder for the hosts' spools. Under `sudo`, it is the caller's.
pub fn prepare_folder(tracing: &Tracing, caller: Option<&Caller>) -> Result<PathBuf> {
    tracing.selection(caller)?;
    Caller::acting(caller, || Ok(folder::prepare(tracing.output.clone(), tracing.archive.force, None)?.0))
}

impl Launcher {
    /// `None` for a command whose processes all descend from it.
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
            // Intel's are a script and a copy.
            "mpirun" | "mpiexec" if is_beside("mpiexec.hydra") => Some(Self::Hydra),
            _ => None,
        })?;
        let programs = match launcher {
            Self::Hydra => options::programs(command, options::hydra),
            Self::OpenMpi => options::programs(command, options::open_mpi),
            _ => return Some(launcher),
        };
        // What follows the last program is its own.
        let end = programs.and_then(|mut places| places.pop()).map_or(command.len(), |at| at + 1);
        let own = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let is_elsewhere = options::name_other_hosts(&command[..end], &own)
            || env::var("SLURM_JOB_NODELIST").is_ok_and(|hosts| hosts != own.split('.').next().unwrap_or(&own))
            || HOST_LISTS.iter().filter_map(env::var_os).any(|file| options::lists_other_hosts(file.as_ref(), &own));
        is_elsewhere.then_some(launcher)
    }

    /// The variables that the launcher sets for a rank, and for none of its own daemons. Slurm's prologs have its too.
    fn marks(self) -> &'static [&'static str] {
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

    /// The command line is changed only where the environment cannot serve, and only if each of its options is known.
    fn route(self, command: &[OsString], folder: &Path) -> Result<Route> {
        let programs = match self {
            Self::OpenMpi => {
                ensure!(
                    !env::current_exe()?.as_os_str().as_encoded_bytes().contains(&b' '),
                    "Open MPI's hook cannot take rtrace's path, which has a space; {BY_HAND}"
                );
                return Ok(Route::Agent);
            }
            Self::Hydra => options::programs(command, options::hydra),
            Self::Slurm if SLURM_RELOCATIONS.iter().all(|name| env::var_os(name).is_none()) => {
                options::programs(command, options::slurm)
            }
            _ => None,
        };
        let has_library = Audit::can_lie_in(folder);
        let has_variables = self != Self::Slurm || !restricts_export(command) || !has_task_prolog(command);
        match programs.filter(|places| !places.is_empty()) {
            Some(places) if !has_library || !has_variables || places.iter().any(|&at| is_static(command, at)) => {
                Ok(Route::CommandLine(places))
            }
            _ if has_library => Ok(Route::Environment),
            _ => bail!(
                "the ranks cannot load rtrace's library from {}: it is mounted noexec, or its path is very long or has a `:` \
                 or a `$`; choose another folder with -o, or {BY_HAND}",
                folder.display()
            ),
        }
    }

    /// `prefix` is what would go before a rank's command.
    fn hooked(
        self,
        route: Route,
        mut command: Vec<OsString>,
        prefix: &[OsString; 4],
        folder: &Path,
        caller: Option<&Caller>,
    ) -> Result<(Command, Option<Audit>)> {
        let (mut variables, mut audit) = (vec![], None);
        match route {
            Route::Agent => variables
                .extend(AGENTS.map(|name| (name, [prefix, env::var_os(name).as_slice()].concat().join(" ".as_ref())))),
            Route::CommandLine(places) => {
                // Slurm would name the job after rtrace, and with it the files of `--output=%x`.
                if self == Self::Slurm && env::var_os("SLURM_JOB_NAME").is_none() {
                    variables.push(("SLURM_JOB_NAME", file_name(command[places[0]].as_ref()).into_owned().into()));
                }
                places.into_iter().rev().for_each(|at| _ = command.splice(at..at, prefix.iter().cloned()));
            }
            Route::Environment => {
                let audit = audit.insert(Audit::install(folder, self.marks(), &prefix[2])?);
                if self == Self::Hydra {
                    // These pass `-genvnone`, and the first word is an option's place in any command line.
                    let options = audit.variables().map(|(name, value)| ["-genv".into(), name.into(), value]);
                    command.splice(1..1, options.concat());
                } else {
                    variables.extend(audit.variables());
                }
                if self == Self::Slurm && restricts_export(&command) && !has_task_prolog(&command) {
                    variables.push((TASK_PROLOG, audit.write_task_prolog()?.into()));
                }
            }
        }
        let mut launcher = job::command(&command, caller, None);
        // Inside another job's task, the launcher would pass for a rank.
        for mark in self.marks().iter().filter(|mark| audit.is_some() && !mark.ends_with('=')) {
            launcher.env_remove(mark);
        }
        launcher.envs(variables);
        Ok((launcher, audit))
    }

    /// `words` is rtrace's own command line.
    pub fn run(
        self,
        Run { tracing, command, .. }: Run,
        words: &[OsString],
        caller: Option<&Caller>,
    ) -> Result<ExitCode> {
        // A refusal must not cost an earlier recording.
        let route = Caller::acting(caller, || {
            self.route(&command, tracing.output.as_deref().unwrap_or("rtrace-000".as_ref()))
        })?;
        let folder = prepare_folder(&tracing, caller)?;
        let prefix = errand::prefix(&words[..words.len() - command.len()], &folder)?;
        caller.map_or(Ok(()), Caller::become_them)?;
        let (inherited, witness) = (Inherited::take_over()?, Witness::fork()?);
        let (launcher, audit) = self.hooked(route, command, &prefix, &folder, caller)?;
        let status = stand_in::wait_for(job::start(launcher, inherited, || Ok(()))?, witness)?;
        drop(audit);
        signals::allow_interruption()?;
        run::exit_code(status, spools::merge_all(&folder, tracing.archive))
    }
}

fn has_word(command: &[OsString], start: &str) -> bool {
    command.iter().any(|word| word.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// Whether `srun` may pass on less than its whole environment. A program's argument can make this true, which does no harm.
fn restricts_export(command: &[OsString]) -> bool {
    let mut settings = ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"].into_iter().filter_map(env::var_os);
    has_word(command, "--exp") || settings.any(|value| value != "ALL")
}

fn has_task_prolog(command: &[OsString]) -> bool {
    has_word(command, "--task-p") || env::var_os(TASK_PROLOG).is_some()
}

/// Whether the program at this place starts without the dynamic loader. Any option before it may name its working folder.
fn is_static(command: &[OsString], at: usize) -> bool {
    let lacks_loader = |path: PathBuf| {
        let file = ReadCache::new(File::open(Some(path).filter(|path| path.is_file())?).ok()?);
        let segments =
            FileHeader64::<Endianness>::parse(&file).ok()?.program_headers(Endianness::Little, &file).ok()?;
        Some(segments.iter().all(|segment| segment.p_type(Endianness::Little) != PT_INTERP))
    };
    let values = command[1..at].iter().map(|word| {
        word.to_str()
            .and_then(|word| word.strip_prefix("-D").or_else(|| Some(word.strip_prefix('-')?.split_once('=')?.1)))
            .map_or(&**word, OsStr::new)
    });
    let paths = values.chain([".".as_ref()]).map(|folder| Path::new(folder).join(&command[at]));
    paths.chain(job::find(&command[at])).filter_map(lacks_loader).any(|it| it)
}
