//! The `rtrace` command.

mod archive;
mod arguments;
mod attach;
mod cluster;
mod config;
mod doctor;
mod folder;
mod list;
mod profile;
mod recording;
mod report;
mod run;
mod summary;
mod switch;
mod text;
mod user;
mod values;

use arguments::{Cli, Command, Daemon};
use clap::{CommandFactory, Parser};
use rtrace_daemon::Limits;
use std::{io::Write, process::ExitCode};
use user::Caller;

/// rtrace itself has failed. As with `env` and `timeout`, jobs rarely use this status.
const FAILURE: u8 = 125;

/// A closed or broken stderr must not cost the archive.
fn tell(message: impl std::fmt::Display) {
    _ = std::io::stderr().write_all(format!("rtrace: {message}\n").as_bytes());
}

fn dispatch(mut command: Command) -> anyhow::Result<ExitCode> {
    let caller = Caller::find()?;
    let config = match &command {
        Command::Run(run) => run.tracing.config.as_ref().map(|path| (path, "run")),
        Command::Exec(exec) => exec.run.tracing.config.as_ref().map(|path| (path, "exec")),
        Command::Attach(attach) => attach.tracing.config.as_ref().map(|path| (path, "attach")),
        _ => None,
    };
    let mut words: Vec<_> = std::env::args_os().collect();
    if let Some((path, subcommand)) = config {
        words = Caller::acting(caller.as_ref(), || config::apply(path, subcommand))?;
        command = Cli::parse_from(&words).command;
    }
    match command {
        Command::Run(arguments) => match cluster::Launcher::across_hosts(&arguments.command) {
            Some(launcher) => launcher.run(*arguments, &words, caller.as_ref()),
            None => run::run(*arguments, caller.as_ref()),
        },
        Command::Attach(arguments) => match &arguments.job {
            Some(job) => cluster::attach_to_job(job, &arguments.tracing, &words, caller.as_ref()),
            None => attach::attach(*arguments, caller.as_ref()),
        },
        Command::Exec(arguments) => cluster::exec(&arguments),
        Command::Hook { errand, file, command } => cluster::carry_out(&errand, file.as_deref(), command),
        Command::Merge(arguments) => archive::merge(&arguments.folder, arguments.archive).map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            let mut text = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "rtrace", &mut text);
            Ok(std::io::stdout().write_all(&text).map(|()| ExitCode::SUCCESS)?)
        }
        Command::Manual { folder } => Ok(clap_mangen::generate_to(Cli::command(), folder).map(|()| ExitCode::SUCCESS)?),
        Command::Report(arguments) => report::report(&arguments),
        Command::Export(arguments) => report::export(&arguments),
        Command::List(arguments) => list::list(arguments),
        Command::Pause(arguments) => switch::switch(&arguments.folder, false),
        Command::Resume(arguments) => switch::switch(&arguments.folder, true),
        Command::Recover(arguments) => archive::recover(&arguments),
        Command::Daemon(Daemon { max_recordings, max_probes, max_buffers }) => {
            let limits = Limits { recordings: max_recordings, probes: max_probes, buffer_bytes: max_buffers.as_u64() };
            rtrace_daemon::serve(limits, tell).map(|()| ExitCode::SUCCESS)
        }
        Command::Doctor => doctor::doctor(),
    }
}

fn main() -> ExitCode {
    rtrace_recorder::limits::adapt();
    dispatch(Cli::parse().command).unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(FAILURE, run::NotStarted::status))
    })
}
