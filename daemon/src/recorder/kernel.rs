//! The part of a recording that eBPF has in it.

use super::{Followed, Job, Options};
use crate::{
    adopt,
    attach::{self, Attacher},
    drain::{Drain, Ring, Rings},
    fast::Stage,
    functions::Functions,
    hold::Holder,
    journal::{Journal, now},
    keeper::{Control, Keeper, LOST, Programs},
    limits,
    observe::{Budget, Observer, Profile},
    orders::Orders,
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
use rtrace_keeper::{
    Holds, Wire, join,
    protocol::{Opened, Opening, Reply, Request, VERSION},
};
use rtrace_probes::layout::{Counters, MAX_RINGS};
use rtrace_spool::Fact;
use std::{
    os::fd::{BorrowedFd, OwnedFd},
    thread,
    time::Duration,
};

pub struct Kernel {
    pub keeper: Keeper,
    pub opened: Opened,
    /// Until the in-process probes take them.
    pub marks: Option<OwnedFd>,
    events: Wire,
    holds: Holds,
    rings: Rings,
    can_mount: bool,
}

impl Kernel {
    pub fn load(options: &Options) -> Result<Self> {
        let keeper = Keeper::find()?;
        let opening = Opening {
            version: VERSION.into(),
            pid: std::process::id(),
            ring_bytes: options.ring_bytes.or_else(ring_bytes_within_limit),
            sched: options.sched,
            metrics: options.metrics.as_ref().map(|all| all.iter().map(|metric| metric.name().into()).collect()),
            starts_paused: options.starts_paused,
            has_budget: options.budget.is_some(),
        };
        let (Reply::Opened(opened), descriptors) = keeper.exchange(&opening, &[])? else { bail!(LOST) };
        let mut descriptors = descriptors.into_iter();
        let (events, marks) = (Wire::new(descriptors.next().context(LOST)?.into(), u32::MAX), descriptors.next());
        let holds = Map::HashMap(MapData::from_fd(descriptors.next().context(LOST)?)?).try_into()?;
        let mut rings = descriptors.map(|ring| anyhow::Ok(Ring::try_from(Map::RingBuf(MapData::from_fd(ring)?))?));
        let rings = Rings { tree: rings.next().context(LOST)??, calls: rings.collect::<Result<_>>()? };
        Ok(Self { keeper, opened, marks, events, holds, rings, can_mount: false })
    }

    pub fn isolate_mounts(&mut self) -> bool {
        self.can_mount = attach::isolate_mounts().is_ok();
        self.can_mount
    }

    pub fn state_beginning(&self, options: &Options, journal: &Journal) {
        match &self.opened.cost {
            Ok(cost) => journal.state(&Fact::Cost { trap: cost.trap, step: cost.step }),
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
        let (Self { keeper, opened, events, holds, rings, can_mount, .. }, Stage { options, journal, namer, remote }) =
            (self, stage);
        let programs = Programs::new(&keeper, &opened);
        let budget = options.budget.zip(opened.cost.ok()).map(|(share, cost)| Budget::new(share, cost, remote.clone()));
        let observer = Observer::new(namer.clone(), budget, options.profile.then(Profile::default));
        let mut drain = Drain::new(rings, keeper.clone(), observer, journal);
        let drain_stop = EventFd::new()?;
        thread::scope(|scope| {
            let functions = Functions::new(&options.selection, &programs, journal, namer.clone());
            let attacher =
                Attacher::new(Control(keeper.clone()), journal, &programs, functions, can_mount, options.fast);
            let mut holder = Holder::new(attacher, journal, !matches!(job, Job::Running(_)));
            let drained = scope.spawn(|| drain.run(&drain_stop, remote).map(|()| drain.end()));
            let held = adopt::adopt(&mut holder, job).map(|()| {
                start();
                let held = holder.run(&events, orders, stop);
                held.and_then(|()| holder.attacher.control.counters()).map(|counters| report(&counters, journal))
            });
            if !matches!(held, Ok(Ok(()))) {
                continue_the_held(&holds);
            }
            let stopped = now();
            _ = drain_stop.write(1);
            let drained = join(drained);
            _ = keeper.call(&Request::Leave);
            let (relies_on_fast, cut) = (holder.attacher.has_left_out, drained.as_ref().ok().copied().flatten());
            holder.attacher.functions.finish();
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

/// A thread that blocks all harmless signals is held with SIGSTOP, and a keeper that is killed cannot swallow it.
fn continue_the_held(holds: &Holds) {
    for (_, notice) in holds.iter().flatten().filter(|(_, notice)| notice.0.signal == Signal::SIGSTOP as u32) {
        _ = kill(Pid::from_raw(notice.0.pid.cast_signed()), Signal::SIGCONT);
    }
}

fn report(counters: &Counters, journal: &Journal) {
    journal.note_wait(Duration::from_millis(counters.waited_milliseconds.into()));
    let faults = [
        (counters.untracked_threads, "processes or threads are missing: the kernel had no memory to follow them"),
        (counters.lost_tree_records, "starts or ends of processes and threads are lost: they came too fast"),
        (counters.lost_notices, "libraries loaded under a debugger were not looked at, so calls may be missing"),
        (counters.lost_absences, "times off the processor are lost: the buffer was full; raise --buffer-size"),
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
