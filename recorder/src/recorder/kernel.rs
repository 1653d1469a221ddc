//! The part of a recording that eBPF has in it.

use super::{Followed, Job, Options};
use crate::{
    attach,
    drain::{Drain, Ring, Rings},
    fast::Stage,
    functions::Functions,
    helper::{Control, Helper, LOST, Programs},
    journal::{Journal, now},
    limits,
    observe::{Budget, Observer, Profile},
    orders::Orders,
    placement::{self, Placer},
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
    PendingStops, Wire, join,
    protocol::{Opened, Opening, Reply, Request, VERSION},
};
use rtrace_probes::layout::{Counters, MAX_RINGS};
use rtrace_spool::Metadata;
use std::{
    os::fd::{BorrowedFd, OwnedFd},
    thread,
    time::Duration,
};

pub struct Kernel {
    pub helper: Helper,
    pub opened: Opened,
    /// Until the in-process probes take them.
    pub marks: Option<OwnedFd>,
    events: Wire,
    pending_stops: PendingStops,
    rings: Rings,
    can_mount: bool,
}

impl Kernel {
    pub fn load(options: &Options) -> Result<Self> {
        let helper = Helper::find()?;
        let opening = Opening {
            version: VERSION.into(),
            pid: std::process::id(),
            ring_bytes: options.ring_bytes.or_else(ring_bytes_within_limit),
            sched: options.sched,
            metrics: options.metrics.as_ref().map(|all| all.iter().map(|metric| metric.name().into()).collect()),
            starts_paused: options.starts_paused,
            has_budget: options.budget.is_some(),
        };
        let (Reply::Opened(opened), descriptors) = helper.exchange(&opening, &[])? else { bail!(LOST) };
        let mut descriptors = descriptors.into_iter();
        let (events, marks) = (Wire::new(descriptors.next().context(LOST)?.into(), u32::MAX), descriptors.next());
        let pending_stops = Map::HashMap(MapData::from_fd(descriptors.next().context(LOST)?)?).try_into()?;
        let mut rings = descriptors.map(|ring| anyhow::Ok(Ring::try_from(Map::RingBuf(MapData::from_fd(ring)?))?));
        let rings = Rings { tree: rings.next().context(LOST)??, calls: rings.collect::<Result<_>>()? };
        Ok(Self { helper, opened, marks, events, pending_stops, rings, can_mount: false })
    }

    pub fn isolate_mounts(&mut self) -> bool {
        self.can_mount = placement::isolate_mounts().is_ok();
        self.can_mount
    }

    pub fn state_beginning(&self, options: &Options, journal: &Journal) {
        match &self.opened.cost {
            Ok(cost) => journal.state(&Metadata::Cost { trap: cost.trap, step: cost.step }),
            Err(error) if options.budget.is_some() => journal.warn(format!("--budget has no effect: {error}")),
            // The summary has no estimate, and lacks nothing else.
            Err(_) => {}
        }
        if !self.opened.missing_metrics.is_empty() {
            let missing = self.opened.missing_metrics.join(" and ");
            journal.warn(format!("this machine has no hardware counters, so {missing} are left out"));
        }
    }

    pub(super) fn follow(
        self,
        job: &Job<'_>,
        stage: Stage<'_>,
        orders: &Orders,
        start: impl FnOnce(),
        stop: BorrowedFd<'_>,
    ) -> Result<Followed> {
        let (
            Self { helper, opened, events, pending_stops, rings, can_mount, .. },
            Stage { options, journal, namer, remote },
        ) = (self, stage);
        let programs = Programs::new(&helper, &opened);
        let budget = options.budget.zip(opened.cost.ok()).map(|(share, cost)| Budget::new(share, cost, remote.clone()));
        let observer = Observer::new(namer.clone(), budget, options.profile.then(Profile::default));
        let mut drain = Drain::new(rings, helper.clone(), observer, journal);
        let drain_stop = EventFd::new()?;
        thread::scope(|scope| {
            let functions = Functions::new(&options.selection, &programs, journal, namer.clone());
            let placer = Placer::new(Control(helper.clone()), journal, &programs, functions, can_mount, options.fast);
            let mut handler = StopHandler::new(placer, journal, !matches!(job, Job::Running(_)));
            let drained = scope.spawn(|| drain.run(&drain_stop, remote).map(|()| drain.end()));
            let held = attach::attach(&mut handler, job).map(|()| {
                start();
                let held = handler.run(&events, orders, stop);
                held.and_then(|()| handler.placer.control.counters()).map(|counters| report(&counters, journal))
            });
            if !matches!(held, Ok(Ok(()))) {
                continue_stopped_threads(&pending_stops);
            }
            let stopped = now();
            _ = drain_stop.write(1);
            let drained = join(drained);
            _ = helper.call(&Request::Leave);
            let (relies_on_fast, cut) = (handler.placer.has_left_out, drained.as_ref().ok().copied().flatten());
            handler.placer.functions.finish();
            Ok(Followed { outcome: held?.and(drained.map(drop)), cut, relies_on_fast, stopped })
        })
    }
}

/// Set if the usual rings, one for each processor and each mapped twice, might take over a third of what `ulimit -v` leaves.
fn ring_bytes_within_limit() -> Option<u32> {
    let processors = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1).cast_unsigned();
    let most = limits::free_address_space()? / 3 / 2 / processors.clamp(1, MAX_RINGS.into());
    (most < 16 << 20).then(|| 1 << most.max(64 << 10).ilog2())
}

/// A thread that blocks all harmless signals is held with SIGSTOP, and a helper that is killed cannot swallow it.
fn continue_stopped_threads(pending_stops: &PendingStops) {
    for (_, notice) in pending_stops.iter().flatten().filter(|(_, notice)| notice.0.signal == Signal::SIGSTOP as u32) {
        _ = kill(Pid::from_raw(notice.0.pid.cast_signed()), Signal::SIGCONT);
    }
}

fn report(counters: &Counters, journal: &Journal) {
    journal.note_wait(Duration::from_millis(counters.waited_milliseconds.into()));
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
        .for_each(|(count, what)| journal.warn(format!("{what} ({count} in all)")));
}
