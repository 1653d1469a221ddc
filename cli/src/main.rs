//! The `rtrace` command.

mod archive;
mod arguments;
mod config;
mod doctor;
mod folder;
mod list;
mod profile;
mod run;
mod summary;
mod switch;
mod text;
mod user;

use arguments::{Cli, Command};
use clap::Parser;
use std::{io::Write, process::ExitCode};

/// rtrace itself has failed. As with `env` and `timeout`, jobs rarely use this status.
const FAILURE: u8 = 125;

/// A closed or broken stderr must not cost the archive.
fn tell(message: impl std::fmt::Display) {
    _ = writeln!(std::io::stderr(), "rtrace: {message}");
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => run::run(*arguments),
        Command::List(arguments) => list::list(arguments),
        Command::Pause(arguments) => switch::switch(&arguments.folder, false),
        Command::Resume(arguments) => switch::switch(&arguments.folder, true),
        Command::Recover(arguments) => archive::recover(&arguments),
        Command::Doctor => doctor::doctor(),
    };
    outcome.unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(FAILURE, run::NotStarted::status))
    })
}
