//! The eBPF part of a recording: has the probes loaded, attaches to the job, and runs the drain.

use super::event_loop::{Ending, EventLoop, Tracer};
use crate::{
    attach::{attach, load_library},
    context::SessionContext,
    drain::{Budget, Drain, Observer, Profile, Ring, Rings},
    helper::{HELPER_LOST, Helper, ProbeSettings, Programs},
    limits,
    options::{Job, Options},
    placement::{self, PlacementContext},
    select::Matcher,
    sources::Sources,
    spool::SpoolWriter,
    stops::StopHandler,
};
use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use nix::{
    sys::{
        eventfd::EventFd,
        signal::{Signal, kill},
    },
    unistd::{Pid, SysconfVar, sysconf},
};
use rtrace_daemon::{
    MessageSocket, PendingStops, join,
    protocol::{Opened, Opening, Reply, Request, VERSION},
};
use rtrace_probes::layout::{Counters, MAX_RINGS};
use std::{cell::RefCell, os::fd::OwnedFd, thread, time::Duration};
use tracing::{debug, info};
use zerocopy::FromBytes;

pub struct Kernel {
    pub helper: Helper,
    pub opened: Opened,
    /// The map in which the probes count each thread's hits. The in-process probes take it, and end a fold of polls
    /// when a count changes.
    pub marks: Option<OwnedFd>,
    /// The map of the return addresses that return probes have replaced. The sampler takes it.
    pub saved_returns: Option<OwnedFd>,
    events: MessageSocket,
    pending_stops: PendingStops,
    rings: Rings,
    can_mount: bool,
}

impl Kernel {
    pub fn load(options: &Options, sources: &Sources) -> Result<Self> {
        let helper = Helper::find()?;
        let mut opening = Opening {
            version: VERSION.into(),
            pid: std::process::id(),
            ring_bytes: options.ring_bytes.or_else(ring_bytes_within_limit),
            starts_paused: options.starts_paused,
            ..Opening::default()
        };
        sources.configure_probes(options, &mut opening);
        let (Reply::Opened(opened), descriptors) = helper.exchange(&opening, &[])? else { bail!(HELPER_LOST) };
        info!("the probes are loaded: {opened:?}");
        let mut descriptors = descriptors.into_iter();
        let (events, marks) =
            (MessageSocket::new(descriptors.next().context(HELPER_LOST)?.into(), u32::MAX), descriptors.next());
        let saved_returns = descriptors.next();
        let pending_stops = Map::HashMap(MapData::from_fd(descriptors.next().context(HELPER_LOST)?)?).try_into()?;
        let mut rings = descriptors.map(|ring| anyhow::Ok(Ring::try_from(Map::RingBuf(MapData::from_fd(ring)?))?));
        let rings = Rings { tree: rings.next().context(HELPER_LOST)??, calls: rings.collect::<Result<_>>()? };
        Ok(Self { helper, opened, marks, saved_returns, events, pending_stops, rings, can_mount: false })
    }

    pub fn isolate_mounts(&mut self) -> bool {
        let outcome = placement::isolate_mounts();
        self.can_mount =
            outcome.inspect_err(|error| info!("no mount namespace, and so no private copies: {error}")).is_ok();
        self.can_mount
    }

    /// Attaches to the job, calls `start`, and runs the event loop. Also returns whether some process's MPI calls were
    /// left to the in-process probes. An error means that the recording never began. `address` is that of the control
    /// socket, if the job is to get the preloaded library.
    pub fn record(
        self,
        job: &Job<'_>,
        session: SessionContext<'_>,
        sources: &Sources,
        mut event_loop: EventLoop<'_>,
        address: Option<&str>,
        start: impl FnOnce(),
    ) -> Result<(Ending, bool)> {
        let Self { helper, opened, events, pending_stops, rings, can_mount, .. } = self;
        let SessionContext { options, spool, symbolizer, remote, .. } = session;
        let budget =
            options.budget.zip(opened.cost.clone().ok()).map(|(share, cost)| Budget::new(share, cost, remote.clone()));
        let observer = Observer::new(symbolizer.clone(), budget, options.profile.then(Profile::default));
        let mut drain = Drain::new(rings, helper.clone(), observer, spool);
        let (programs, settings) = (&Programs::new(&helper, &opened), &ProbeSettings::new(helper.clone()));
        let matcher = &RefCell::new(Matcher::new(&options.selection));
        let mut handler =
            StopHandler::new(PlacementContext { session, sources, programs, settings, matcher, can_mount }, &helper);
        let drain_stop = EventFd::new()?;
        thread::scope(|scope| {
            let drained = scope.spawn(|| drain.run(&drain_stop, remote).map(|()| drain.end()));
            if let (Job::Running(roots), Some(address)) = (job, address) {
                load_library(&mut handler, roots, address, |functions| event_loop.answer_waiting_requests(functions));
            }
            let ending = attach(&mut handler, job).map(|()| {
                start();
                let is_launch = !matches!(job, Job::Running(_));
                let ending = event_loop.run(Some(Tracer { handler: &mut handler, events: &events, is_launch }));
                let counters = ending.outcome.and_then(|()| read_counters(&helper));
                Ending { outcome: counters.map(|counters| report_losses(&counters, spool)), ..ending }
            });
            if !matches!(ending, Ok(Ending { outcome: Ok(()), .. })) {
                continue_stopped_threads(&pending_stops);
                handler.placer.functions.restore_code();
            }
            _ = drain_stop.write(1);
            let drained = join(drained);
            if let Err(error) = helper.call(&Request::Leave) {
                debug!("the helper did not confirm that the probes are out: {error:#}");
            }
            matcher.borrow().warnings().into_iter().for_each(|warning| spool.warn(warning));
            let Ending { outcome, stopped_at, full_at } = ending?;
            let full_at = drained.as_ref().ok().copied().flatten().or(full_at);
            Ok((Ending { outcome: outcome.and(drained.map(drop)), stopped_at, full_at }, handler.placer.relies_on_fast))
        })
    }
}

/// A smaller ring size, if the default rings might take over a third of what `ulimit -v` leaves. There is one ring for
/// each processor, and each is mapped twice.
fn ring_bytes_within_limit() -> Option<u32> {
    let processors = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1).cast_unsigned();
    let most = limits::free_address_space()? / 3 / 2 / processors.clamp(1, MAX_RINGS.into());
    (most < 16 << 20).then(|| 1 << most.max(64 << 10).ilog2())
}

/// The probes stop a thread with SIGSTOP if it blocks all harmless signals. A helper that has been killed cannot
/// suppress that signal, so the recorder sends SIGCONT.
fn continue_stopped_threads(pending_stops: &PendingStops) {
    for (_, notice) in pending_stops.iter().flatten().filter(|(_, notice)| notice.0.signal == Signal::SIGSTOP as u32) {
        _ = kill(Pid::from_raw(notice.0.pid.cast_signed()), Signal::SIGCONT);
    }
}

fn read_counters(helper: &Helper) -> Result<Counters> {
    Counters::read_from_bytes(&helper.bytes(&Request::Counters)?).ok().context(HELPER_LOST)
}

/// Turns the probes' loss counters into warnings.
fn report_losses(counters: &Counters, spool: &SpoolWriter) {
    spool.warn_of_wait(Duration::from_millis(counters.waited_milliseconds.into()));
    let faults = [
        (counters.untracked_threads, "processes or threads are missing: the kernel had no memory to follow them"),
        (counters.lost_tree_records, "starts or ends of processes and threads are lost: they came too fast"),
        (counters.lost_notices, "libraries loaded under a debugger were not looked at, so calls may be missing"),
        (counters.lost_off_cpu, "times off the processor are lost: the buffer was full; raise --buffer-size"),
        (counters.unreadable_names, "annotations are lost, or regions unnamed: their names could not be read"),
        (counters.lost_dependencies, "lists of a task's predecessors are missing, or cut after 7,936"),
        (counters.unreadable_counters, "readings of perf counters failed, so those metrics are wrong; ask for fewer"),
        (
            counters.uncounted_runs,
            "perf counters lack some turns on a processor, whose start the kernel did not report",
        ),
    ];
    faults
        .iter()
        .filter(|(count, _)| *count > 0)
        .for_each(|(count, what)| spool.warn(format!("{what} ({count} in all)")));
}
