//! `rtrace inspect`.

use crate::{
    arguments::Inspect,
    cluster::{SlurmJob, tasks_on_this_host},
    text::printable,
};
use anyhow::{Result, ensure};
use nix::unistd::Pid;
use rtrace_hang::{Diagnosis, Job, Length, Text};
use rtrace_recorder::inspect::Observer;
use std::{
    ffi::OsString,
    io::{Write, stdout},
    process::ExitCode,
};

/// `words` is rtrace's own command line.
pub fn inspect(arguments: &Inspect, words: &[OsString]) -> Result<ExitCode> {
    let job = match &arguments.target.job {
        Some(job) => on_all_hosts(&SlurmJob::find(job)?, words)?,
        None => {
            let pids: Vec<_> = arguments.target.pid.iter().copied().map(Pid::from_raw).collect();
            Observer::with(&pids, |observer| Ok(observer.inspect(true)))?
        }
    };
    let diagnosis = Diagnosis::of(&job);
    let text = match arguments.json {
        true => serde_json::to_string_pretty(&diagnosis)?,
        false => as_text(&diagnosis, if arguments.all { Length::Whole } else { Length::OneScreen }),
    };
    writeln!(stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

pub fn as_text(diagnosis: &Diagnosis, length: Length) -> String {
    Text::of(diagnosis, length).0.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn on_all_hosts(slurm: &SlurmJob, words: &[OsString]) -> Result<Job> {
    let parts: Vec<Job> = slurm.start_step(words)?.reports().map(|(_, part)| part).collect();
    ensure!(parts.iter().any(|part| !part.processes.is_empty()), "none of the job's processes could be looked at");
    Ok(Job::join(parts, slurm.hosts))
}

/// One task of the step that `--job` starts. It reports on stdout.
pub fn inspect_this_host() -> Result<ExitCode> {
    let tasks = tasks_on_this_host()?;
    let part = Observer::with(&tasks, |observer| Ok(observer.inspect(false)));
    let warnings = |error: anyhow::Error| Job { warnings: vec![format!("{error:#}")], ..Job::default() };
    crate::cluster::report(&if tasks.is_empty() { Job::default() } else { part.unwrap_or_else(warnings) })?;
    Ok(ExitCode::SUCCESS)
}
