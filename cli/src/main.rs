//! The `rtrace` command: parses the arguments, and calls the module of the subcommand.

mod archive;
mod arguments;
mod attach;
mod cluster;
mod config;
mod doctor;
mod folder;
mod hang;
mod inspect;
mod list;
mod logging;
mod message;
mod profile;
mod recording;
mod report;
mod run;
mod snapshot;
mod sudo;
mod summary;
mod supervisor;
mod switch;
mod text;
mod together;
mod top;
mod values;
mod view;

use anyhow::Result;
use arguments::{Cli, Command};
use clap::{CommandFactory, Parser};
use message::{FAILURE, tell};
use std::{ffi::OsString, io::Write, process::ExitCode};
use sudo::SudoUser;
use supervisor::job::NotStarted;
use tracing::info;

fn main() -> ExitCode {
    rtrace_recorder::limits::adapt();
    start().unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(FAILURE, NotStarted::status))
    })
}

fn start() -> Result<ExitCode> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let mut cli = Cli::parse_from(&words);
    let user = if cli.command.records() { SudoUser::find()? } else { None };
    if let Some((path, subcommand)) = cli.command.config() {
        words = SudoUser::act_as(user.as_ref(), || config::apply(path, subcommand))?;
        cli = Cli::parse_from(&words);
        let lacks_target =
            matches!(&cli.command, Command::Attach(attach) if attach.pid.is_empty() && attach.job.is_none());
        anyhow::ensure!(!lacks_target, "attach needs --pid or --job, on the command line or in the config file");
    }
    start_logging(&cli, &words)?;
    dispatch(cli.command, &words, user.as_ref())
}

fn start_logging(cli: &Cli, words: &[OsString]) -> Result<()> {
    let filter = || logging::requested_filter(cli.verbose);
    match cli.command {
        // The filter is in the launch spec, since a launcher need not pass the environment on.
        Command::Hook { .. } => return Ok(()),
        Command::Helper(_) => {
            logging::start_in_daemon("helper", filter()?);
            return Ok(());
        }
        Command::Daemon(_) => logging::start_in_daemon("daemon", filter()?),
        Command::Run(_) | Command::Exec(_) => logging::start("supervisor", filter()?),
        Command::Attach(_) => logging::start("recorder", filter()?),
        _ => logging::start("rtrace", filter()?),
    }
    let system = nix::sys::utsname::uname().ok();
    let kernel = system.as_ref().map(|system| system.release()).unwrap_or_default();
    info!(version = env!("CARGO_PKG_VERSION"), ?kernel, uid = %nix::unistd::geteuid(), command = ?words, "started");
    Ok(())
}

/// `words` is the command line, with the options of `--config` put in.
fn dispatch(command: Command, words: &[OsString], user: Option<&SudoUser>) -> Result<ExitCode> {
    match command {
        Command::Run(arguments) => match cluster::Launcher::across_hosts(&arguments.command) {
            Some(launcher) => cluster::run(launcher, *arguments, words, user),
            None => run::run(*arguments, user),
        },
        Command::Attach(arguments) => match &arguments.job {
            Some(job) => cluster::attach_to_job(job, &arguments, words, user),
            None => attach::attach(*arguments, user),
        },
        Command::Inspect(arguments) => inspect::inspect(&arguments, words),
        Command::Top(arguments) => top::top(&arguments, words),
        Command::Exec(arguments) => cluster::exec(&arguments),
        Command::Hook { launch_spec, file, command } => cluster::hook(&launch_spec, file.as_deref(), command),
        Command::Merge(arguments) => together::with_all(|world| archive::merge_together(world, &arguments)),
        Command::Completions { shell } => {
            let mut text = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "rtrace", &mut text);
            Ok(std::io::stdout().write_all(&text).map(|()| ExitCode::SUCCESS)?)
        }
        Command::Manual { folder } => Ok(clap_mangen::generate_to(Cli::command(), folder).map(|()| ExitCode::SUCCESS)?),
        Command::Report(arguments) => together::with_all(|world| report::report(world, &arguments)),
        Command::View(arguments) => view::view(&arguments),
        Command::Diff(arguments) => report::diff(&arguments),
        Command::Export(arguments) => report::export(&arguments),
        Command::List(arguments) => list::list(arguments),
        Command::Snapshot(arguments) => snapshot::snapshot(arguments),
        Command::Pause(arguments) => switch::switch(&arguments.folder, false),
        Command::Resume(arguments) => switch::switch(&arguments.folder, true),
        Command::Recover(arguments) => archive::recover(&arguments),
        Command::Daemon(arguments) => rtrace_daemon::serve(arguments.limits()).map(|()| ExitCode::SUCCESS),
        Command::Helper(arguments) => rtrace_daemon::run_helper(arguments.limits()),
        Command::Doctor => doctor::doctor(),
    }
}
