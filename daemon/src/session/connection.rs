//! The conversation with the recorder: answers its requests, and sends it events.

use super::job::Job;
use crate::{
    access::Caller,
    bpf::Scope,
    links::LinkRequest,
    message_socket::MessageSocket,
    protocol::{Event, Reply, Request},
    validation::{self, MALFORMED},
};
use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::Pid,
};
use rtrace_probes::layout::Counters;
use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::{Duration, Instant},
};
use tracing::{debug, info};
use zerocopy::IntoBytes;

/// A launcher may exit a moment before the ranks that it has killed. Their exits are recorded for this long.
const LINGER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Recording,
    /// The recorder has asked to stop. It gets events until this time, or until the job's last thread has ended.
    Lingering(Instant),
    /// The recorder takes no more events, but may still send requests.
    Finished,
    /// The helper is removing its probes and detaching.
    Leaving,
}

pub struct Connection<'a> {
    pub phase: Phase,
    requests: &'a MessageSocket,
    events: MessageSocket,
    /// Readable after SIGTERM, on which a helper of the daemon shuts down cleanly.
    termination: SignalFd,
    /// The thread that is stopped for the `Notice` or `Executed` that the recorder is handling.
    stopped_thread: Option<Pid>,
    /// The recorder has yet to answer an attach with `Done`.
    is_attaching: bool,
    /// The process whose threads are stopped for `Request::Suspend`.
    suspended: Option<Pid>,
}

impl<'a> Connection<'a> {
    pub fn new(requests: &'a MessageSocket, events: MessageSocket, caller: &Caller) -> Result<Self> {
        // Root's own helper ignores SIGTERM: Slurm sends it to all processes of a job, whose end is still to be
        // recorded.
        let signals = SigSet::from_iter(caller.is_restricted().then_some(Signal::SIGTERM));
        let termination = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
        let (stopped_thread, is_attaching, suspended) = Default::default();
        Ok(Self { phase: Phase::Recording, requests, events, termination, stopped_thread, is_attaching, suspended })
    }

    /// Waits for a request, and returns whether one has come. It also returns when one of `others` is readable.
    pub fn await_request(&mut self, timeout: PollTimeout, others: &[BorrowedFd<'_>]) -> Result<bool> {
        let sources = [self.requests.as_fd(), self.termination.as_fd()].into_iter().chain(others.iter().copied());
        let mut all: Vec<_> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        match poll(&mut all, timeout) {
            Err(Errno::EINTR) => return Ok(false),
            outcome => outcome?,
        };
        let [has_request, is_terminated] = [0, 1].map(|nth| all[nth].any().unwrap_or(true));
        if is_terminated {
            info!("the daemon is stopping");
            self.phase = Phase::Leaving;
        }
        Ok(has_request && !is_terminated)
    }

    /// Sends an event, and answers requests until the recorder has handled the event or has gone.
    pub fn notify(&mut self, job: &mut Job<'_>, event: &Event) -> Result<()> {
        if matches!(self.phase, Phase::Finished | Phase::Leaving) {
            return Ok(());
        }
        if let Err(error) = self.events.send(event, &[]) {
            info!(%error, "the recorder takes no more events");
            self.phase = Phase::Leaving;
        }
        self.answer_until_done(job)
    }

    /// As `notify`, for an event that the thread `tid` is stopped for.
    pub fn notify_stopped(&mut self, job: &mut Job<'_>, tid: Pid, event: &Event) -> Result<()> {
        self.stopped_thread = Some(tid);
        let outcome = self.notify(job, event);
        self.stopped_thread = None;
        outcome
    }

    /// Answers `Request::Leave` ahead of the session's end, so that the recorder does not wait for that.
    pub fn dismiss_recorder(&self) {
        // The recorder may have gone already.
        _ = self.requests.send(&Reply::Done, &[]);
    }

    fn answer_until_done(&mut self, job: &mut Job<'_>) -> Result<()> {
        while self.phase != Phase::Leaving && !(self.await_request(PollTimeout::NONE, &[])? && self.answer(job)?) {}
        Ok(())
    }

    /// Answers one request, and returns whether it was `Done`. An error ends the session.
    pub fn answer(&mut self, job: &mut Job<'_>) -> Result<bool> {
        let (request, descriptors) = self.requests.receive()?.unwrap_or((Request::Leave, vec![]));
        validation::check_request(&request, descriptors.len())?;
        let control = &mut job.probes.control;
        let reply = match request {
            Request::Attach { is_launch } => self.attach(job, &descriptors, is_launch).map(|()| None)?,
            Request::Link { program, on_return, pid, sites } => {
                let scope = pid.map_or(Scope::Everyone, |pid| Scope::Process(Pid::from_raw(pid)));
                let file = File::from(descriptors.into_iter().next().context(MALFORMED)?);
                Some(job.link(&LinkRequest { program, on_return, scope, file: &file, sites: &sites }))
            }
            Request::Close { links, wait } => {
                job.links.close(&links, wait || job.closes_synchronously());
                wait.then_some(Reply::Done)
            }
            Request::Sample(event) => match job.sample(&event) {
                Ok(event) => {
                    self.requests.send(&Reply::Done, event.as_ref().map(AsFd::as_fd).as_slice()).map(|()| None)?
                }
                Err(error) => Some(Reply::Refused(format!("{error:#}"))),
            },
            Request::Tallies => Some(Reply::Bytes(job.probes.visit_threads()?)),
            Request::Counters => {
                let waited_milliseconds = job.throttle.waited.as_millis().try_into().unwrap_or(u32::MAX);
                Some(Reply::Bytes(Counters { waited_milliseconds, ..control.counters()? }.as_bytes().into()))
            }
            Request::Switch { is_paused, time } => {
                control.configure(|settings| (settings.paused, settings.switched) = (is_paused.into(), time))?;
                Some(Reply::Done)
            }
            Request::Set(setting) => control.set(setting).map(|()| None)?,
            Request::Release { pid, last } => {
                self.release(job, Pid::from_raw(pid), last.map(Pid::from_raw)).map(|()| None)?
            }
            Request::Suspend { pid } => self.suspend(job, Pid::from_raw(pid)).map(|()| None)?,
            Request::Redirect { tid, address } => {
                let pid = self.suspended.with_context(|| format!("{MALFORMED}: no process is suspended"))?;
                job.redirect(pid, Pid::from_raw(tid), address);
                None
            }
            Request::Done => return Ok(true),
            Request::Stop { lingers } => {
                debug!(lingers, "the recorder has asked to stop");
                self.phase = Phase::Lingering(Instant::now() + if lingers { LINGER } else { Duration::ZERO });
                control.configure(|settings| settings.stopped = 1).map(|()| None)?
            }
            Request::Leave => {
                self.phase = Phase::Leaving;
                None
            }
        };
        reply.map_or(Ok(()), |reply| self.requests.send(&reply, &[])).map(|()| false)
    }

    fn attach(&mut self, job: &mut Job<'_>, pidfds: &[OwnedFd], is_launch: bool) -> Result<()> {
        ensure!(is_launch || job.tasks.is_empty(), "{MALFORMED}: a recording attaches once");
        // The wait for `Done` answers further requests, so this check also bounds the depth of the stack.
        ensure!(!self.is_attaching, "{MALFORMED}: the last attach is not done");
        ensure!(self.phase == Phase::Recording, "{MALFORMED}: the recording has been stopped");
        self.requests.send(&job.attach(pidfds, is_launch)?, &[])?;
        self.is_attaching = true;
        let outcome = self.answer_until_done(job);
        self.is_attaching = false;
        outcome
    }

    fn suspend(&mut self, job: &mut Job<'_>, pid: Pid) -> Result<()> {
        // As for an attach, this bounds the depth of the stack.
        ensure!(self.suspended.is_none(), "{MALFORMED}: the last suspension is not done");
        match job.suspend(pid) {
            Ok(threads) => self.requests.send(&Reply::Attached { threads, refusals: vec![] }, &[])?,
            Err(reason) => return self.requests.send(&Reply::Refused(format!("{reason:#}")), &[]),
        }
        self.suspended = Some(pid);
        let outcome = self.answer_until_done(job);
        self.suspended = None;
        outcome
    }

    fn release(&self, job: &mut Job<'_>, pid: Pid, last: Option<Pid>) -> Result<()> {
        if let Some(last) = last {
            ensure!(
                self.stopped_thread == Some(last) && job.tasks.process_of(last).is_none_or(|owner| owner == pid),
                "{MALFORMED}: thread {last} is not one of process {pid} that waits for an answer"
            );
        }
        job.release(pid, last);
        Ok(())
    }
}
