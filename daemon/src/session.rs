//! One recording, from its recorder's first message to its last.

use crate::{
    access::{Caller, Limits},
    bpf::{Needs, Probes, Scope, are_freed, has_single_probes},
    cost,
    links::{Links, Wish},
    metrics::{Meters, Metric},
    protocol::{Opened, Opening, Reply, Request, VERSION},
    requirements,
    stops::{Tasks, Throttle, is_tracee},
    validation::{self, MALFORMED},
    wire::Wire,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::{
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{Pid, SysconfVar, sysconf},
};
use procfs::process::Process;
use rtrace_probes::layout::{Counters, MAX_RINGS};
use std::{
    fs::File,
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
    time::{Duration, Instant},
};
use zerocopy::IntoBytes;

/// Some 400,000 probe sites.
const MAX_REQUEST_BYTES: u32 = 8 << 20;
/// A list of names takes 24 times as much memory as its message may.
const MAX_OPENING_BYTES: u32 = 64 << 10;
/// For one process. A semaphore is a signed 16-bit count of the probes that name it, and must not overflow.
const MAX_SEMAPHORES: usize = 1 << 14;
/// For the rest of a message that has begun, and for the first.
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Session<'a> {
    pub caller: Caller,
    pub requests: &'a Wire,
    pub events: Wire,
    /// SIGTERM, on which the daemon's helper leaves in good order.
    pub termination: SignalFd,
    pub probes: &'a mut Probes,
    pub links: Links,
    pub tasks: Tasks,
    pub throttle: Throttle,
    pub phase: Phase,
    /// The thread that is stopped for the `Notice` or `Executed` that the recorder is dealing with.
    pub waiting_thread: Option<Pid>,
    /// The recorder has yet to say `Done` to an attach.
    pub is_attaching: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Recording,
    /// Until this time, or until the job's last thread has ended.
    Lingering(Instant),
    /// The recorder takes no more events.
    Finished,
    Leaving,
}

/// All signals must be blocked.
pub fn run(socket: UnixStream, limits: Option<Limits>) -> Result<()> {
    let caller = Caller::of(&socket, limits)?;
    let requests = Wire::new(socket, if caller.limits.is_some() { MAX_REQUEST_BYTES } else { u32::MAX })
        .with_timeout(caller.limits.map(|_| TIMEOUT))?;
    let (mut probes, events) = match open(&requests, &caller) {
        Ok(opened) => opened,
        Err(error) => {
            let sent = requests.send(&Reply::Refused(format!("{error:#}")), &[]);
            requests.shut_down();
            return sent;
        }
    };
    // Slurm sends it to all processes of a job, whose end is still to be recorded.
    let ending = SigSet::from_iter(limits.map(|_| Signal::SIGTERM));
    let termination = SignalFd::with_flags(&ending, SfdFlags::SFD_CLOEXEC)?;
    let (links, tasks, phase) = (Links::default(), Tasks::default(), Phase::Recording);
    let session = Session {
        caller,
        requests: &requests,
        events,
        termination,
        probes: &mut probes,
        links,
        tasks,
        throttle: Throttle::default(),
        phase,
        waiting_thread: None,
        is_attaching: false,
    };
    // The kernel lets the job go when the thread ends that holds it.
    let outcome = thread::scope(|scope| crate::join(scope.spawn(|| session.hold())));
    _ = requests.send(&outcome.map_or_else(|error| Reply::Refused(format!("{error:#}")), |()| Reply::Done), &[]);
    let shared = probes.into_shared_maps();
    requests.shut_down();
    // A ring that its recorder keeps open is memory, which the daemon limits by the number of helpers.
    while caller.limits.is_some() && !are_freed(&shared) {
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

fn open(requests: &Wire, caller: &Caller) -> Result<(Probes, Wire)> {
    let (opening, descriptors): (Opening, _) =
        requests.receive_at_most(MAX_OPENING_BYTES)?.context("the recorder has gone")?;
    ensure!(opening.version == VERSION, "the daemon is rtrace {VERSION}; use the same release");
    ensure!(
        opening.pid == caller.pid.as_raw().cast_unsigned(),
        "the daemon is in another PID namespace; trace from outside the container"
    );
    validation::check_opening(&opening, descriptors.len())?;
    requirements::check()?;
    requirements::allow_most_files()?;
    let rings = u32::try_from(sysconf(SysconfVar::_NPROCESSORS_ONLN)?.unwrap_or(1))?.clamp(1, MAX_RINGS);
    let most = caller.limits.map_or(u64::MAX, |limits| limits.buffer_bytes);
    let usual =
        (if rings <= 8 { 16 << 20 } else { 8 << 20 }).min(1 << (most / u64::from(rings)).max(1).ilog2().min(30));
    let ring_bytes = opening.ring_bytes.unwrap_or(usual);
    ensure!(
        u64::from(rings) * u64::from(ring_bytes) <= most,
        "a recording may have {most} bytes of buffers, for {rings} processors; lower --buffer-size"
    );
    let wanted =
        opening.metrics.as_ref().map(|names| names.iter().map(|name| name.parse()).collect::<Result<Vec<Metric>, _>>());
    let wanted = wanted.transpose().map_err(|known| anyhow!(known))?;
    let meters = wanted.as_deref().map(Meters::open).transpose()?.unwrap_or_default();
    let needs =
        Needs { rings, ring_bytes, follows_scheduler: opening.sched || wanted.is_some(), counters: &meters.counters };
    let mut probes = Probes::load(&needs).context("cannot load the probes")?;
    probes.control.configure(|settings| {
        (settings.helper, settings.is_restricted) = (std::process::id(), caller.limits.is_some().into());
        settings.metrics_bytes = if meters.metrics.is_empty() { 0 } else { meters.record_bytes() as u32 };
        (settings.counters, settings.has_budget) = (meters.counters.len() as u32, opening.has_budget.into());
        (settings.paused, settings.records_off_cpu) = (opening.starts_paused.into(), opening.sched.into());
    })?;

    let opened = Opened {
        metrics: meters.metrics,
        missing_metrics: meters.missing.into_iter().map(Into::into).collect(),
        cost: cost::measure(&probes.programs.enter).map_err(|error| format!("{error:#}")),
        filters_by_process: requirements::filters_by_process(),
        has_single_probes: has_single_probes(),
        is_plain: probes.is_plain,
    };
    let (ours, theirs) = UnixStream::pair()?;
    requests.send(&Reply::Opened(opened), &[vec![theirs.as_fd()], probes.shared_descriptors()].concat())?;
    Ok((probes, Wire::new(ours, 0).with_timeout(caller.limits.map(|_| TIMEOUT))?))
}

impl Session<'_> {
    /// Serves one request, and returns whether it was `Done`. An error ends the session.
    pub fn answer(&mut self) -> Result<bool> {
        let (request, descriptors) = self.requests.receive()?.unwrap_or((Request::Leave, vec![]));
        validation::check_request(&request, descriptors.len())?;
        let control = &mut self.probes.control;
        let reply = match request {
            Request::Attach { is_launch } => return self.attach(&descriptors, is_launch).map(|()| false),
            Request::Link { program, on_return, pid, sites } => {
                let scope = pid.map_or(Scope::Everyone, |pid| Scope::Process(Pid::from_raw(pid)));
                let file = descriptors.into_iter().next().context(MALFORMED)?;
                let linked = self.link(&Wish { program, on_return, scope, file: &File::from(file), sites: &sites });
                Some(linked.map_or_else(|error| Reply::Refused(format!("{error:#}")), Reply::Linked))
            }
            Request::Close { links, wait } => {
                self.links.close(&links, wait || self.closes_at_once());
                wait.then_some(Reply::Done)
            }
            Request::Tallies => Some(Reply::Bytes(self.probes.visit_threads()?)),
            Request::Counters => {
                let waited_milliseconds = self.throttle.waited.as_millis().try_into().unwrap_or(u32::MAX);
                Some(Reply::Bytes(Counters { waited_milliseconds, ..control.counters()? }.as_bytes().into()))
            }
            Request::Switch { is_paused, time } => {
                control.configure(|settings| (settings.paused, settings.switched) = (is_paused.into(), time))?;
                Some(Reply::Done)
            }
            Request::Set(setting) => control.set(setting).map(|()| None)?,
            Request::Release { pid, last } => {
                self.release(Pid::from_raw(pid), last.map(Pid::from_raw)).map(|()| None)?
            }
            Request::Done => return Ok(true),
            Request::Stop { lingers } => self.stop(lingers).map(|()| None)?,
            Request::Leave => {
                self.phase = Phase::Leaving;
                None
            }
        };
        reply.map_or(Ok(()), |reply| self.requests.send(&reply, &[])).map(|()| false)
    }

    /// Links that are slow to close are waited for only when it matters: see `Links::settle`.
    pub fn closes_at_once(&self) -> bool {
        self.caller.limits.is_some() && !has_single_probes()
    }

    fn link(&mut self, wish: &Wish<'_>) -> Result<Option<u64>> {
        validation::check_sites(wish.file, wish.sites)?;
        let Some(limits) = self.caller.limits else {
            return self.links.add(&self.probes.programs, wish, usize::MAX, || true);
        };
        let Scope::Process(pid) = wish.scope else { bail!("only root may probe all processes") };
        // A held process may be stopped at a setuid exec that has not been served yet.
        let allowed = match self.tasks.is_ptraced(pid) {
            true => self.caller.check_access(pid),
            false => {
                Err(anyhow!("the daemon probes only processes that it pending_stops, and so none under a debugger"))
            }
        };
        if let Err(why) = allowed {
            let lives = Process::new(pid.as_raw()).and_then(|it| it.stat()).is_ok_and(|it| it.vsize > 0);
            return if lives { Err(why) } else { Ok(None) };
        }
        if wish.semaphores() > 0 {
            ensure!(
                self.links.semaphores(wish.scope) + wish.semaphores() <= MAX_SEMAPHORES,
                "a process may have {MAX_SEMAPHORES} USDT probes with semaphores; choose fewer"
            );
            validation::check_semaphores(wish.file, wish.sites)?;
        }
        self.links.add(&self.probes.programs, wish, limits.probes, || is_tracee(pid))
    }

    /// A debugger's command line may name any process, so one that is not held is no error.
    fn release(&mut self, pid: Pid, last: Option<Pid>) -> Result<()> {
        if let Some(last) = last {
            ensure!(
                self.waiting_thread == Some(last) && self.tasks.process_of(last).is_none_or(|its| its == pid),
                "{MALFORMED}: thread {last} is not one of process {pid} that waits for an answer"
            );
        }
        if self.tasks.is_traced(pid) {
            // Nothing would take the links out before a setuid program starts.
            if self.caller.limits.is_some() {
                self.links.close_for(Some(pid), true);
            }
            self.tasks.release(pid, last);
        }
        Ok(())
    }
}

/// The job is free once the session's thread has ended. No probe may outlast that, even after an error or a panic.
impl Drop for Session<'_> {
    fn drop(&mut self) {
        if self.caller.limits.is_some() {
            self.links.close_for(None, true);
        }
    }
}
