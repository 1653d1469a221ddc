//! What rtrace has a launcher pass to the rtrace on each host, as one word that no shell changes.

use super::{audit::Original, exec::exec_at, place::Place, slurm};
use crate::{
    arguments::{Cli, Command, Exec, Tracing},
    run::job,
    tell,
};
use anyhow::{Context, Result, bail};
use clap::Parser;
use serde::{Deserialize, Serialize};
use std::{
    env,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::ExitCode,
    time::SystemTime,
};

#[derive(Serialize, Deserialize)]
struct Errand {
    /// The user's command line, with the config file's options and without the job.
    words: Vec<OsString>,
    /// What its paths start from.
    origin: OsString,
    folder: OsString,
    job: String,
}

/// The words that go before a rank's command.
pub fn prefix(words: &[OsString], folder: &Path) -> Result<[OsString; 4]> {
    let job = format!("{}-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_secs(), std::process::id());
    let words = words.strip_suffix(&["--".into()]).unwrap_or(words).into();
    let errand = Errand { words, origin: env::current_dir()?.into(), folder: folder.into(), job };
    Ok([env::current_exe()?.into(), "hook".into(), hex::encode(postcard::to_stdvec(&errand)?).into(), "--".into()])
}

/// With a `file`, the launcher had started that, and the audit library has put rtrace in its place.
pub fn carry_out(errand: &str, file: Option<&OsStr>, mut command: Vec<OsString>) -> Result<ExitCode> {
    let errand = hex::decode(errand).ok().and_then(|bytes| postcard::from_bytes(&bytes).ok());
    let Errand { mut words, origin, folder, job } =
        errand.context("this host has another release of rtrace; install the same on all")?;
    let (place, origin) = (Place { job, ..Place::find() }, PathBuf::from(origin));
    let localise = |tracing: &mut Tracing| {
        (tracing.output, tracing.archive.force) = (Some(origin.join(&folder)), false);
        tracing.choice.debug_file.iter_mut().for_each(|file| *file = origin.join(&file));
    };
    let original = file.map(|file| Original::recover(file, &mut command)).transpose()?;
    // Launchers also look for a program in the working folder.
    if let Some(program) =
        command.first_mut().filter(|program| job::find(program).is_err() && Path::new(program).is_file())
    {
        *program = Path::new(".").join(&program).into();
    }
    words.extend(["--".into()].into_iter().chain(command));
    match Cli::try_parse_from(words)?.command {
        Command::Run(mut run) => {
            localise(&mut run.tracing);
            exec_at(&Exec { no_assemble: true, spool_dir: None, run: *run }, &place, original.as_ref(), |error| {
                tell(format_args!("rank {} runs untraced: {error:#}", Place::find().rank));
                Ok(())
            })
        }
        Command::Attach(mut attach) => {
            localise(&mut attach.tracing);
            slurm::attach_here(&attach, &place)
        }
        _ => bail!("only `run` and `attach` have hooks"),
    }
}
