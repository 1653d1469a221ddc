//! One recording, from loading the probes to closing the spool.

use crate::{
    adopt,
    attach::{self, Attacher},
    drain::{Drain, Ring, Rings},
    functions::Functions,
    hold::Holder,
    journal::{Journal, now},
    keeper::{Control, Keeper, LOST, Programs},
    namer::namer,
    observe::{Budget, Observer, Profile},
    orders::{self, Orders, Remote},
    select::Selection,
};
use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData};
use nix::{
    sys::{
        eventfd::EventFd,
        signal::{Signal, kill},
    },
    unistd::{Pid, gethostname},
};
use rtrace_keeper::{
    Holds, Metric, Wire, join,
    protocol::{Opened, Opening, Reply, Request, VERSION},
    requirements,
};
use rtrace_probes::layout::Counters;
use rtrace_spool::{Fact, Writer};
use std::{fs::File, os::fd::BorrowedFd, thread, time::SystemTime};

#[derive(Debug, Default)]
pub struct Options {
    pub selection: Selection,
    /// The size of each ring: a power of two, of a page or more.
    pub ring_bytes: Option<u32>,
    pub max_spool_bytes: Option<u64>,
    pub max_depth: Option<u32>,
    pub starts_paused: bool,
    /// The share of a thread's time that the probes on functions may take.
    pub budget: Option<f64>,
    /// Keep totals in place of events.
    pub profile: bool,
    pub sched: bool,
    /// An empty list asks for the defaults.
    pub metrics: Option<Vec<Metric>>,
}

pub enum Job<'a> {
    /// A child of the process that prepared the recorder. It waits to start.
    Launched(Pid),
    /// These and all their descendants.
    Running(&'a [Pid]),
}

pub struct Recorder {
    keeper: Keeper,
    opened: Opened,
    events: Wire,
    holds: Holds,
    rings: Rings,
    options: Options,
    remote: Remote,
    orders: Orders,
    can_mount: bool,
}

/// A recording whose spool is complete, and whose job is free of probes.
pub struct Recording {
    keeper: Keeper,
    /// Why the spool ends before the job did.
    pub failure: Option<String>,
}

impl Recording {
    /// Returns when the kernel holds nothing of it any longer, which takes a moment.
    pub fn await_end(&self) {
        self.keeper.await_end();
    }
}

impl Recorder {
    /// Has the probes loaded. The process must have one thread.
    pub fn prepare(options: Options) -> Result<Self> {
        let keeper = Keeper::find()?;
        let opening = Opening {
            version: VERSION.into(),
            pid: std::process::id(),
            ring_bytes: options.ring_bytes,
            sched: options.sched,
            metrics: options.metrics.as_ref().map(|all| all.iter().map(|metric| metric.name().into()).collect()),
            starts_paused: options.starts_paused,
            has_budget: options.budget.is_some(),
        };
        let (Reply::Opened(opened), descriptors) = keeper.exchange(&opening, &[])? else { bail!(LOST) };
        let mut descriptors = descriptors.into_iter();
        let events = Wire::new(descriptors.next().context(LOST)?.into(), u32::MAX);
        let holds = Map::HashMap(MapData::from_fd(descriptors.next().context(LOST)?)?).try_into()?;
        let mut rings = descriptors.map(|ring| anyhow::Ok(Ring::try_from(Map::RingBuf(MapData::from_fd(ring)?))?));
        let rings = Rings { tree: rings.next().context(LOST)??, calls: rings.collect::<Result<_>>()? };
        let (remote, orders) = orders::connect()?;
        Ok(Self { keeper, opened, events, holds, rings, options, remote, orders, can_mount: false })
    }

    /// Moves this process, which must have one thread, into the mount namespace of the job that it is going to launch.
    /// Returns whether it may.
    pub fn isolate_mounts(&mut self) -> bool {
        self.can_mount = attach::isolate_mounts().is_ok();
        self.can_mount
    }

    pub fn filters_by_process(&self) -> bool {
        self.opened.filters_by_process
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Calls `start` once the job has its probes, and ends when `stop` can be read. An error means that it never began.
    pub fn record(self, job: &Job<'_>, spool: File, start: impl FnOnce(), stop: BorrowedFd<'_>) -> Result<Recording> {
        // Each file that has probes takes a descriptor.
        requirements::allow_most_files()?;
        let journal = &Journal::new(Writer::new(spool).context("cannot write the spool")?);
        self.state_beginning(journal)?;

        let Self { keeper, opened, events, holds, rings, options, remote, orders, can_mount } = self;
        let (programs, selection) = (Programs::new(&keeper, opened.filters_by_process), &options.selection);
        let (newsdesk, name) = namer(&selection.debug_files, journal);
        let budget = options.budget.zip(opened.cost.ok()).map(|(share, cost)| Budget::new(share, cost, remote.clone()));
        let observer = Observer::new(newsdesk.clone(), budget, options.profile.then(Profile::default));
        let mut drain =
            Drain::new(rings, keeper.clone(), observer, journal, options.max_spool_bytes.unwrap_or(u64::MAX));
        let drain_stop = EventFd::new()?;
        let (held, drained) = thread::scope(|scope| {
            scope.spawn(name);
            let functions = Functions::new(selection, &programs, journal, newsdesk);
            let attacher = Attacher::new(Control(keeper.clone()), journal, &programs, functions, can_mount);
            let mut holder = Holder::new(attacher, journal, matches!(job, Job::Launched(_)));
            let drained = scope.spawn(|| drain.run(&drain_stop, &remote).map(|()| drain.end()));
            let held = adopt::adopt(&mut holder, job).map(|()| {
                start();
                let held = holder.run(&events, &orders, stop);
                held.and_then(|()| holder.attacher.control.counters()).map(|counters| report(&counters, journal))
            });
            if !matches!(held, Ok(Ok(()))) {
                continue_the_held(&holds);
            }
            let stopped = now();
            _ = drain_stop.write(1);
            let drained = join(drained).map(|cut| (cut, stopped));
            _ = keeper.call(&Request::Leave);
            holder.attacher.functions.finish();
            (held, drained)
        });
        let ended = held?.and(drained).map(|(cut, stopped)| {
            if cut.is_some() {
                journal.warn("the recording stopped at --max-size, and the job went on".into());
            }
            journal.state(&Fact::Stopped { time: cut.unwrap_or(stopped) });
        });
        let failure = journal.failure().map(|cause| format!("the spool cannot be written: {cause}"));
        Ok(Recording { keeper, failure: failure.or(ended.err().map(|error| format!("{error:#}"))) })
    }

    fn state_beginning(&self, journal: &Journal) -> Result<()> {
        let (time, date) = (now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64);
        journal.state(&Fact::Started { time, date, host: gethostname()?.to_string_lossy().into() });
        journal.state(&Fact::Options { max_depth: self.options.max_depth, metrics: self.opened.metrics.clone() });
        if self.options.starts_paused {
            journal.state(&Fact::Switched { time, on: false });
        }
        match &self.opened.cost {
            Ok(cost) => journal.state(&Fact::Cost { trap: cost.trap, step: cost.step }),
            Err(error) if self.options.budget.is_some() => journal.warn(format!("--budget has no effect: {error}")),
            // The summary has no estimate, and lacks nothing else.
            Err(_) => {}
        }
        if !self.opened.missing_metrics.is_empty() {
            let missing = self.opened.missing_metrics.join(" and ");
            journal.warn(format!("this machine has no hardware counters, so {missing} are left out"));
        }
        Ok(())
    }
}

/// A thread that blocks all harmless signals is held with SIGSTOP, and a keeper that is killed cannot swallow it.
fn continue_the_held(holds: &Holds) {
    for (_, notice) in holds.iter().flatten().filter(|(_, notice)| notice.0.signal == Signal::SIGSTOP as u32) {
        _ = kill(Pid::from_raw(notice.0.pid.cast_signed()), Signal::SIGCONT);
    }
}

fn report(counters: &Counters, journal: &Journal) {
    let faults = [
        (counters.untracked_threads, "processes or threads are missing: the kernel had no memory to follow them"),
        (counters.lost_tree_records, "starts or ends of processes and threads are lost: they came too fast"),
        (counters.lost_notices, "libraries loaded under a debugger were not looked at, so calls may be missing"),
        (counters.lost_absences, "times off the processor are lost: the buffer was full; raise --buffer-size"),
        (counters.unreadable_names, "annotations are lost: their names could not be read"),
        (counters.unreadable_counters, "readings of perf counters failed, so those metrics are wrong; ask for fewer"),
    ];
    faults
        .iter()
        .filter(|(count, _)| *count > 0)
        .for_each(|(count, what)| journal.warn(format!("{what} ({count} in all)")));
}
