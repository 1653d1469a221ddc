//! `rtrace attach`.

use crate::{
    FAILURE, archive,
    arguments::{Attach, Tracing},
    folder::Folder,
    switch, tell,
    user::Caller,
};
use anyhow::{Result, bail};
use nix::{
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    },
    unistd::Pid,
};
use rtrace_recorder::{Job, Recorder, Recording};
use std::{os::fd::AsFd, process::ExitCode, time::Duration};

pub fn refuse_in_process(tracing: &Tracing) -> Result<()> {
    match tracing.lang.iter().find(|language| language.is_in_process()) {
        Some(language) => bail!(
            "--lang {} works inside the process from its start; use `rtrace run`, or attach without it",
            language.name()
        ),
        None => Ok(()),
    }
}

pub fn attach(Attach { pid, duration, tracing, .. }: Attach, caller: Option<&Caller>) -> Result<ExitCode> {
    refuse_in_process(&tracing)?;
    let recorder = Recorder::prepare(tracing.options(caller)?)?;
    let folder = Caller::acting(caller, || Folder::create(tracing.output.clone(), tracing.archive.force))?;
    let pids: Vec<_> = pid.into_iter().map(Pid::from_raw).collect();
    let (recording, folder) = record(recorder, &pids, duration, folder, true)?;
    caller.map_or(Ok(()), Caller::become_them)?;
    archive::write(&folder, tracing.archive)?;
    recording.await_end();
    Ok(if recording.failure.is_some() { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS })
}

/// Until the time is up, the job ends or the user interrupts. Of several hosts, the spokesman says so.
pub fn record(
    recorder: Recorder,
    pids: &[Pid],
    duration: Option<Duration>,
    folder: Folder,
    is_spokesman: bool,
) -> Result<(Recording, Folder)> {
    let endings: SigSet = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().collect();
    // Were this process to stop, the job would wait for it.
    (endings | Signal::SIGTSTP | Signal::SIGTTOU).thread_block()?;
    let signals = SignalFd::with_flags(&endings, SfdFlags::SFD_NONBLOCK)?;
    let (timer, stop) =
        (TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::empty())?, Epoll::new(EpollCreateFlags::empty())?);
    [signals.as_fd(), timer.as_fd()]
        .iter()
        .try_for_each(|source| stop.add(source, EpollEvent::new(EpollFlags::EPOLLIN, 0)))?;
    let spool = folder.spool_writer()?;
    switch::listen(&spool, recorder.remote());
    let start = || match duration {
        // A time of 0 would stop the timer.
        Some(time) => {
            _ = timer.set(
                Expiration::OneShot(time.clamp(Duration::from_nanos(1), Duration::from_secs(1 << 32)).into()),
                TimerSetTimeFlags::empty(),
            )
        }
        None if is_spokesman => tell("attached; Ctrl-C ends the recording, and the job goes on"),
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
    endings.thread_unblock()?;
    Ok((recording, folder))
}
