//! `rtrace run`. This process stands in for the job: it is its parent, passes signals on, and stops and exits as it
//! does. The recorder is a second process, which keeps its privilege and keeps working while the job is suspended.

mod job;
mod recorder;
mod signals;
mod stand_in;
mod witness;

pub use job::NotStarted;

use crate::{
    archive,
    arguments::{Command, Run},
    config,
    folder::Folder,
    tell,
    user::Caller,
};
use anyhow::Result;
use recorder::RecorderProcess;
use rtrace_daemon::{Options, Recorder, Selection};
use signals::Inherited;
use std::{os::unix::process::ExitStatusExt, process::ExitCode};

pub fn run(mut arguments: Run) -> Result<ExitCode> {
    let caller = Caller::find()?;
    if let Some(path) = &arguments.config
        && let Command::Run(with_config) = Caller::acting(caller.as_ref(), || config::apply(path, "run"))?.command
    {
        arguments = *with_config;
    }
    let chosen = Caller::acting(caller.as_ref(), || arguments.choice.into_selection())?;
    let recorder = Recorder::prepare(Options {
        selection: Selection { usdt: arguments.usdt, keep_polls: arguments.keep_polls, ..chosen },
        ring_bytes: arguments.buffer_size,
        max_depth: arguments.max_depth,
        starts_paused: arguments.paused,
        budget: arguments.budget,
        profile: arguments.profile,
        sched: arguments.sched,
        metrics: (!arguments.metrics.is_empty())
            .then(|| arguments.metrics.into_iter().flat_map(|list| list.0).collect()),
    })?;
    let folder = Caller::acting(caller.as_ref(), || {
        job::check(&arguments.command[0])?;
        Folder::create(arguments.output, arguments.archive.force)
    })?;

    let inherited = Inherited::take_over()?;
    let start = || {
        let mut recorder = RecorderProcess::start(recorder, folder.spool_writer()?)?;
        caller.as_ref().map_or(Ok(()), Caller::become_them)?;
        let job = job::start(&arguments.command, caller.as_ref(), inherited, &mut recorder)?;
        anyhow::Ok((recorder, job))
    };
    let (mut recorder, job) = match start() {
        Ok(started) => started,
        Err(error) => {
            folder.discard();
            return Err(error);
        }
    };
    let status = stand_in::wait_for(job, &recorder)?;
    if let Err(error) = recorder.finish() {
        tell(format_args!("the recording ended early: {error:#}"));
    }
    signals::allow_interruption()?;
    let written = archive::write(&folder, arguments.archive);
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    match written {
        // The job's own failure matters more.
        Err(error) if code != 0 => tell(format_args!("{error:#}")),
        written => written?,
    }
    Ok(ExitCode::from(code as u8))
}
