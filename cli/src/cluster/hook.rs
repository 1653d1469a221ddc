//! `rtrace hook`, which a launcher starts in place of each rank. It does what the launch spec says.

use super::{
    exec::{OnFailure, supervise_rank},
    launch_spec::LaunchSpec,
    ld_audit::OriginalStart,
    rank_info::RankInfo,
    slurm,
};
use crate::{
    arguments::{Cli, Command, Exec, Tracing},
    logging,
    supervisor::job,
};
use anyhow::{Result, bail};
use clap::Parser;
use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::ExitCode,
};

/// With a `file`, the launcher had started that program, and the audit library has put rtrace in its place.
pub fn hook(launch_spec: &str, file: Option<&OsStr>, mut command: Vec<OsString>) -> Result<ExitCode> {
    let LaunchSpec { mut words, working_folder, output_folder, job_id, log_filter } = LaunchSpec::decode(launch_spec)?;
    let (rank, working_folder) = (RankInfo { job: job_id, ..RankInfo::find() }, PathBuf::from(working_folder));
    let log_filter = log_filter.as_deref().and_then(logging::parse);
    // The rank may have another working folder, and the first rtrace has dealt with `--force` already.
    let adapt = |tracing: &mut Tracing| {
        (tracing.output, tracing.archive.force) = (Some(working_folder.join(&output_folder)), false);
        tracing.choice.debug_file.iter_mut().for_each(|file| *file = working_folder.join(&file));
    };
    let original = file.map(|file| OriginalStart::recover(file, &mut command)).transpose()?;
    // Launchers also look for a program in the working folder.
    if let Some(program) =
        command.first_mut().filter(|program| job::find(program).is_err() && Path::new(program).is_file())
    {
        *program = Path::new(".").join(&program).into();
    }
    words.extend(["--".into()].into_iter().chain(command));
    match Cli::try_parse_from(words)?.command {
        Command::Run(mut run) => {
            logging::start("supervisor", log_filter);
            adapt(&mut run.tracing);
            let arguments = Exec { no_merge: true, spool_dir: None, run: *run };
            supervise_rank(&arguments, &rank, original.as_ref(), OnFailure::RunUntraced)
        }
        Command::Attach(mut attach) => {
            logging::start("recorder", log_filter);
            adapt(&mut attach.tracing);
            slurm::attach_on_this_host(&attach, &rank)
        }
        Command::Inspect(_) => crate::inspect::inspect_this_host(),
        Command::Top(_) => crate::top::measure_this_host(),
        _ => bail!("this command has no hook"),
    }
}
