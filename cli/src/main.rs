//! The `rtrace` command.

mod archive;
mod arguments;
mod attach;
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
use clap::Parser;
use rtrace_keeper::Limits;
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
        Command::Attach(attach) => attach.tracing.config.as_ref().map(|path| (path, "attach")),
        _ => None,
    };
    if let Some((path, subcommand)) = config {
        command = Caller::acting(caller.as_ref(), || config::apply(path, subcommand))?.command;
    }
    match command {
        Command::Run(arguments) => run::run(*arguments, caller.as_ref()),
        Command::Attach(arguments) => attach::attach(*arguments, caller.as_ref()),
        Command::Report(arguments) => report::report(&arguments),
        Command::Export(arguments) => report::export(&arguments),
        Command::List(arguments) => list::list(arguments),
        Command::Pause(arguments) => switch::switch(&arguments.folder, false),
        Command::Resume(arguments) => switch::switch(&arguments.folder, true),
        Command::Recover(arguments) => archive::recover(&arguments),
        Command::Daemon(Daemon { max_recordings, max_probes, max_buffers }) => {
            let limits = Limits { recordings: max_recordings, probes: max_probes, buffer_bytes: max_buffers.as_u64() };
            rtrace_keeper::serve(limits, tell).map(|()| ExitCode::SUCCESS)
        }
        Command::Doctor => doctor::doctor(),
    }
}

fn main() -> ExitCode {
    dispatch(Cli::parse().command).unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(FAILURE, run::NotStarted::status))
    })
}
