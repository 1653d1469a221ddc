//! `rtrace run` on one host. This process is the job's supervisor. The recorder is a second process, so that it keeps
//! working while the job and the supervisor are suspended.

mod recorder_process;

use crate::{
    archive,
    arguments::Run,
    folder::Folder,
    hang::Reaction,
    message::tell,
    recording::warn_of_missing_ebpf,
    sudo::SudoUser,
    supervisor::{
        self, Orphans, job,
        signals::{self, InheritedSignals},
    },
};
use anyhow::Result;
use recorder_process::RecorderProcess;
use rtrace_recorder::{Preload, Recorder};
use std::process::ExitCode;

pub fn run(arguments: Run, user: Option<&SudoUser>) -> Result<ExitCode> {
    let reaction = Reaction::new(&arguments.tracing, arguments.on_hang, user);
    let (mut recorder, Run { tracing, command, wait_all, .. }) =
        (Recorder::prepare(arguments.options(user, reaction.listener())?)?, arguments);
    recorder.isolate_mounts();
    let folder = SudoUser::act_as(user, || {
        job::refuse_setuid(&job::find(&command[0])?)?;
        Folder::create(tracing.output.clone(), tracing.archive.force)
    })?;

    reaction.set_folder(&folder.path);
    recorder.why_no_ebpf().iter().for_each(|reason| warn_of_missing_ebpf(reason));
    let inherited = InheritedSignals::block_all()?;
    let start = || {
        let address = recorder.address();
        let mut recorder = RecorderProcess::start(recorder, folder.spool_writer()?)?;
        user.map_or(Ok(()), SudoUser::drop_root)?;
        let preload = address
            .map(|address| Preload::install(address, SudoUser::home(user).as_deref(), &tracing.selection(None)?))
            .transpose()?;
        let orphans = wait_all.then(Orphans::adopt).transpose()?;
        let job = job::start(job::command(&command, user, preload.as_ref()), inherited, recorder.attach_waiter()?)
            .or_else(|error| recorder.finish().and(Err(error.into())))?;
        anyhow::Ok((recorder, job, orphans, preload))
    };
    let (mut recorder, job, orphans, _preload) = match start() {
        Ok(started) => started,
        Err(error) => {
            folder.discard();
            return Err(error);
        }
    };
    let status = supervisor::wait_for(job, recorder.signal_monitor()?, orphans.as_ref())?;
    if let Err(error) = recorder.finish() {
        tell(format_args!("the recording ended early: {error:#}"));
    }
    signals::allow_interruption()?;
    supervisor::exit_code(status, archive::write(&folder, tracing.archive))
}
