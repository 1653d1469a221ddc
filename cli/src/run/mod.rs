//! `rtrace run`. This process stands in for the job: it is its parent, passes signals on, and stops and exits as it
//! does. The recorder is a second process, which keeps working while the job is suspended.

pub mod job;
mod recorder;
pub mod signals;
pub mod stand_in;
pub mod witness;

pub use job::NotStarted;

use crate::{archive, arguments::Run, folder::Folder, tell, user::Caller};
use anyhow::Result;
use recorder::RecorderProcess;
use rtrace_recorder::{Options, Preload, Recorder};
use signals::Inherited;
use std::{
    io::{Read, Write},
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
};

pub fn options(Run { tracing, fast, .. }: &Run, caller: Option<&Caller>) -> Result<Options> {
    let fast = *fast || tracing.lang.iter().any(|language| language.is_in_process());
    Ok(Options { fast, is_launch: true, ..tracing.options(caller)? })
}

/// What a recording without eBPF has to say for itself.
pub fn lack(recorder: &Recorder) -> Option<String> {
    let rest = "MPI calls are recorded in the process; annotations, OpenMP, and threads and processes without MPI calls are left out";
    recorder.lack().map(|lack| format!("{lack}: {rest}"))
}

/// As the job has ended, unless it has succeeded and the archive has not.
pub fn exit_code(status: ExitStatus, written: Result<()>) -> Result<ExitCode> {
    let code = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    match written {
        Err(error) if code != 0 => tell(format_args!("{error:#}")),
        written => written?,
    }
    Ok(ExitCode::from(code as u8))
}

pub fn run(arguments: Run, caller: Option<&Caller>) -> Result<ExitCode> {
    let (mut recorder, Run { tracing, command, .. }) = (Recorder::prepare(options(&arguments, caller)?)?, arguments);
    recorder.isolate_mounts();
    let folder = Caller::acting(caller, || {
        job::refuse_setuid(&job::find(&command[0])?)?;
        Folder::create(tracing.output.clone(), tracing.archive.force)
    })?;

    lack(&recorder).into_iter().for_each(tell);
    let inherited = Inherited::take_over()?;
    let start = || {
        let address = recorder.address();
        let mut recorder = RecorderProcess::start(recorder, folder.spool_writer()?)?;
        caller.map_or(Ok(()), Caller::become_them)?;
        let preload = address
            .map(|address| Preload::install(address, Caller::home(caller).as_deref(), &tracing.selection(None)?))
            .transpose()?;
        let mut gate = recorder.gate()?;
        let wait = move || gate.write_all(&std::process::id().to_ne_bytes()).and_then(|()| gate.read_exact(&mut [0]));
        let job = job::start(job::command(&command, caller, preload.as_ref()), inherited, wait)
            .or_else(|error| recorder.finish().and(Err(error.into())))?;
        anyhow::Ok((recorder, job, preload))
    };
    let (mut recorder, job, _preload) = match start() {
        Ok(started) => started,
        Err(error) => {
            folder.discard();
            return Err(error);
        }
    };
    let status = stand_in::wait_for(job, recorder.witness()?)?;
    if let Err(error) = recorder.finish() {
        tell(format_args!("the recording ended early: {error:#}"));
    }
    signals::allow_interruption()?;
    exit_code(status, archive::write(&folder, tracing.archive))
}
