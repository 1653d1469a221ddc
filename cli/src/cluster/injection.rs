//! Makes a launcher start `rtrace hook` in place of each rank, with as little change to its command line as possible.

use super::{
    launch_spec::LaunchSpec,
    launcher::Launcher,
    launcher_options as options,
    ld_audit::{AuditLibrary, TASK_PROLOG},
};
use crate::{folder::file_name, sudo::SudoUser, supervisor::job};
use anyhow::{Result, bail, ensure};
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
    process::Command,
};

/// Open MPI 4 and 5 start each rank through the command in these variables.
const FORK_AGENTS: [&str; 2] = ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"];
/// With these variables, `srun` copies the first word of its command, or looks for it in a container.
const SLURM_RELOCATIONS: [&str; 4] = ["SLURM_BCAST", "SRUN_CONTAINER", "SRUN_CONTAINER_ID", "SRUN_RUNTIME"];
const USE_EXEC: &str = "put `rtrace exec -o DIR --` before the program, in place of `rtrace run` before the launcher";

#[derive(Debug)]
pub enum Injection {
    /// Open MPI's own setting for a command that starts each rank.
    ForkAgent,
    /// The library of `ld_audit`, through the environment.
    LdAudit,
    /// The hook's words are inserted before the programs at these positions.
    CommandLine(Vec<usize>),
}

impl Injection {
    /// The command line is changed only where the environment cannot be used, and only if all its options are known.
    pub fn choose(launcher: Launcher, command: &[OsString], folder: &Path) -> Result<Self> {
        let programs = match launcher {
            Launcher::OpenMpi => {
                ensure!(
                    !env::current_exe()?.as_os_str().as_encoded_bytes().contains(&b' '),
                    "Open MPI's hook cannot take rtrace's path, which has a space; {USE_EXEC}"
                );
                return Ok(Self::ForkAgent);
            }
            Launcher::Hydra => options::programs(command, options::hydra),
            Launcher::Slurm if SLURM_RELOCATIONS.iter().all(|name| env::var_os(name).is_none()) => {
                options::programs(command, options::slurm)
            }
            _ => None,
        };
        let has_library = AuditLibrary::can_load_from(folder);
        let has_variables = launcher != Launcher::Slurm || !restricts_export(command) || !has_task_prolog(command);
        match programs.filter(|positions| !positions.is_empty()) {
            Some(positions) if !has_library || !has_variables || positions.iter().any(|&at| is_static(command, at)) => {
                Ok(Self::CommandLine(positions))
            }
            _ if has_library => Ok(Self::LdAudit),
            _ => bail!(
                "the ranks cannot load rtrace's library from {}: it is mounted noexec, or its path is very long or \
                 has a `:` or a `$`; choose another folder with -o, or {USE_EXEC}",
                folder.display()
            ),
        }
    }

    /// Returns the launcher's command, and the library if one is used, which must be kept until the launcher has ended.
    pub fn apply(
        self,
        launcher: Launcher,
        mut command: Vec<OsString>,
        spec: &LaunchSpec,
        user: Option<&SudoUser>,
    ) -> Result<(Command, Option<AuditLibrary>)> {
        let (mut variables, mut library) = (vec![], None);
        let hook = spec.hook_command()?;
        match self {
            Self::ForkAgent => variables.extend(
                FORK_AGENTS.map(|name| (name, [&hook, env::var_os(name).as_slice()].concat().join(" ".as_ref()))),
            ),
            Self::CommandLine(positions) => {
                // Slurm would name the job after rtrace, and with it the files of `--output=%x`.
                if launcher == Launcher::Slurm && env::var_os("SLURM_JOB_NAME").is_none() {
                    variables.push(("SLURM_JOB_NAME", file_name(command[positions[0]].as_ref()).into_owned().into()));
                }
                positions.into_iter().rev().for_each(|at| _ = command.splice(at..at, hook.iter().cloned()));
            }
            Self::LdAudit => {
                let library = library.insert(AuditLibrary::install(
                    spec.output_folder.as_ref(),
                    launcher.rank_variables(),
                    &spec.encode()?,
                )?);
                if launcher == Launcher::Hydra {
                    // `-genv` works even with `-genvnone`, and any command line may have an option as its first word.
                    let options = library.variables().map(|(name, value)| ["-genv".into(), name.into(), value]);
                    command.splice(1..1, options.concat());
                } else {
                    variables.extend(library.variables());
                }
                if launcher == Launcher::Slurm && restricts_export(&command) && !has_task_prolog(&command) {
                    variables.push((TASK_PROLOG, library.write_task_prolog()?.into()));
                }
            }
        }
        let mut command = job::command(&command, user, None);
        // Inside another job's task, the launcher would be taken for a rank.
        for name in launcher.rank_variables().iter().filter(|name| library.is_some() && !name.ends_with('=')) {
            command.env_remove(name);
        }
        command.envs(variables);
        Ok((command, library))
    }
}

fn has_word(command: &[OsString], start: &str) -> bool {
    command.iter().any(|word| word.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// Whether `srun` may pass on less than its whole environment. An argument of the job's program can make this
/// true, which does no harm.
fn restricts_export(command: &[OsString]) -> bool {
    let mut settings = ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"].into_iter().filter_map(env::var_os);
    has_word(command, "--exp") || settings.any(|value| value != "ALL")
}

fn has_task_prolog(command: &[OsString]) -> bool {
    has_word(command, "--task-p") || env::var_os(TASK_PROLOG).is_some()
}

/// Whether the program at this position starts without the dynamic loader. Any option before it may name its working
/// folder.
fn is_static(command: &[OsString], at: usize) -> bool {
    let lacks_loader = |path: PathBuf| {
        let file = ReadCache::new(File::open(Some(path).filter(|path| path.is_file())?).ok()?);
        let header = FileHeader64::<Endianness>::parse(&file).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, &file).ok()?;
        Some(segments.iter().all(|segment| segment.p_type(endian) != PT_INTERP))
    };
    let values = command[1..at].iter().map(|word| {
        word.to_str()
            .and_then(|word| word.strip_prefix("-D").or_else(|| Some(word.strip_prefix('-')?.split_once('=')?.1)))
            .map_or(&**word, OsStr::new)
    });
    let paths = values.chain([".".as_ref()]).map(|folder| Path::new(folder).join(&command[at]));
    paths.chain(job::find(&command[at])).filter_map(lacks_loader).any(|it| it)
}
