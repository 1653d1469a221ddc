//! `rtrace run`. This process stands in for the job: it is its parent, passes signals on, and stops and exits as it
//! does. The recorder is a second process, which keeps working while the job is suspended.

mod job;
mod recorder;
mod signals;
mod stand_in;
mod witness;

pub use job::NotStarted;

use crate::{archive, arguments::Run, folder::Folder, tell, user::Caller};
use anyhow::Result;
use recorder::RecorderProcess;
use rtrace_daemon::{Options, Preload, Recorder};
use signals::Inherited;
use std::{os::unix::process::ExitStatusExt, process::ExitCode};

pub fn run(Run { tracing, fast, command }: Run, caller: Option<&Caller>) -> Result<ExitCode> {
    let fast = fast || tracing.lang.iter().any(|language| language.is_in_process());
    let mut recorder = Recorder::prepare(Options { fast, is_launch: true, ..tracing.options(caller)? })?;
    recorder.isolate_mounts();
    let folder = Caller::acting(caller, || {
        job::refuse_setuid(&job::find(&command[0])?)?;
        Folder::create(tracing.output.clone(), tracing.archive.force)
    })?;

    if let Some(lack) = recorder.lack() {
        tell(format_args!(
            "{lack}: MPI calls are recorded in the process; annotations, OpenMP, and threads and processes without MPI calls are left out"
        ));
    }

    let inherited = Inherited::take_over()?;
    let start = || {
        let address = recorder.address();
        let mut recorder = RecorderProcess::start(recorder, folder.spool_writer()?)?;
        caller.map_or(Ok(()), Caller::become_them)?;
        let preload = address
            .map(|address| Preload::install(address, Caller::home(caller).as_deref(), &tracing.selection(None)?))
            .transpose()?;
        let job = job::start(&command, caller, preload.as_ref(), inherited, &mut recorder)?;
        anyhow::Ok((recorder, job, preload))
    };
    let (mut recorder, job, _preload) = match start() {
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
    let written = archive::write(&folder, tracing.archive);
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    match written {
        // The job's own failure matters more.
        Err(error) if code != 0 => tell(format_args!("{error:#}")),
        written => written?,
    }
    Ok(ExitCode::from(code as u8))
}
