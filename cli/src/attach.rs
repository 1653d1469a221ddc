//! `rtrace attach`.

use crate::{
    archive,
    arguments::Attach,
    folder::Folder,
    hang::Reaction,
    message::{FAILURE, tell},
    sudo::SudoUser,
    switch,
};
use anyhow::Result;
use nix::{
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    },
    unistd::Pid,
};
use rtrace_recorder::{Job, Options, Recorder, Recording};
use std::{os::fd::AsFd, process::ExitCode, time::Duration};

pub fn attach(arguments: Attach, user: Option<&SudoUser>) -> Result<ExitCode> {
    let reaction = Reaction::new(&arguments.tracing, None, user);
    let options = Options { on_hang: arguments.tracing.on_hang(None, reaction.listener()), ..arguments.options(user)? };
    let (recorder, Attach { pid, duration, tracing, .. }) = (Recorder::prepare(options)?, arguments);
    let folder = SudoUser::act_as(user, || Folder::create(tracing.output.clone(), tracing.archive.force))?;
    reaction.set_folder(&folder.path);
    let pids: Vec<_> = pid.into_iter().map(Pid::from_raw).collect();
    let (recording, folder) = record(recorder, &pids, duration, folder, true)?;
    user.map_or(Ok(()), SudoUser::drop_root)?;
    archive::write(&folder, tracing.archive)?;
    recording.await_end();
    Ok(if recording.failure.is_some() { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS })
}

/// Records until the time is up, the job ends or the user interrupts. Of several hosts, only the one that
/// `prints_prompt` says how to end the recording.
pub fn record(
    recorder: Recorder,
    pids: &[Pid],
    duration: Option<Duration>,
    folder: Folder,
    prints_prompt: bool,
) -> Result<(Recording, Folder)> {
    let stop_signals: SigSet = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().collect();
    // If this process were suspended, the job would wait for it at its next ptrace stop.
    (stop_signals | Signal::SIGTSTP | Signal::SIGTTOU).thread_block()?;
    let signals = SignalFd::with_flags(&stop_signals, SfdFlags::SFD_NONBLOCK)?;
    let (timer, stop) =
        (TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::empty())?, Epoll::new(EpollCreateFlags::empty())?);
    [signals.as_fd(), timer.as_fd()]
        .iter()
        .try_for_each(|source| stop.add(source, EpollEvent::new(EpollFlags::EPOLLIN, 0)))?;
    let spool = folder.spool_writer()?;
    switch::listen(&spool, &recorder);
    tracing::info!(?pids, ?duration, "attaching");
    let start = || match duration {
        // A time of 0 would disarm the timer.
        Some(time) => {
            _ = timer.set(
                Expiration::OneShot(time.clamp(Duration::from_nanos(1), Duration::from_secs(1 << 32)).into()),
                TimerSetTimeFlags::empty(),
            )
        }
        None if prints_prompt => tell("attached; Ctrl-C ends the recording, and the job goes on"),
        None => {}
    };
    let recording = match recorder.record(&Job::Running(pids), spool, start, stop.0.as_fd()) {
        Ok(recording) => recording,
        Err(error) => {
            folder.discard();
            return Err(error);
        }
    };
    recording.failure.iter().for_each(|failure| tell(format_args!("the recording ended early: {failure}")));
    while signals.read_signal()?.is_some() {}
    stop_signals.thread_unblock()?;
    Ok((recording, folder))
}
