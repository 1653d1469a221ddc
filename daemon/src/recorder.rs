//! One recording, from loading the probes to closing the spool.

use crate::{
    attach::{self, Attacher},
    bpf::{self, Link, Needs, Probes},
    cost,
    drain::Drain,
    functions::Functions,
    hold::Holder,
    join,
    journal::{Journal, now},
    metrics::{Meters, Metric},
    namer::namer,
    observe::{Budget, Observer, Profile},
    orders::{self, Orders, Remote},
    requirements,
    select::Selection,
};
use anyhow::{Context, Result};
use nix::{
    sys::eventfd::EventFd,
    unistd::{Pid, SysconfVar, gethostname, sysconf},
};
use rtrace_probes::layout::{Counters, MAX_RINGS};
use rtrace_spool::{Fact, Writer};
use std::{
    fs::{self, File},
    os::{fd::BorrowedFd, unix::fs::MetadataExt},
    sync::OnceLock,
    thread,
    time::SystemTime,
};

#[derive(Debug, Default)]
pub struct Options {
    pub selection: Selection,
    /// The size of each ring: a power of two, of a page or more.
    pub ring_bytes: Option<u32>,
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

pub struct Recorder {
    probes: Probes,
    options: Options,
    meters: Meters,
    remote: Remote,
    orders: Orders,
    can_mount: bool,
}

/// A recording whose spool is complete. Dropping it takes the probes out of the kernel, which takes a moment.
pub struct Recording {
    links: Vec<Link>,
    /// Why the spool ends before the job did.
    pub failure: Option<String>,
}

impl Drop for Recording {
    fn drop(&mut self) {
        bpf::close(std::mem::take(&mut self.links));
    }
}

impl Recorder {
    /// Loads the probes, and moves this process into the job's mount namespace. The process must have one thread.
    pub fn prepare(options: Options) -> Result<Self> {
        requirements::check()?;
        let processors = sysconf(SysconfVar::_NPROCESSORS_ONLN)?.unwrap_or(1);
        let rings = u32::try_from(processors)?.clamp(1, MAX_RINGS);
        let ring_bytes = options.ring_bytes.unwrap_or(if rings <= 8 { 16 << 20 } else { 8 << 20 });
        let mut meters = options.metrics.as_deref().map(Meters::open).transpose()?.unwrap_or_default();
        let follows_scheduler = options.sched || options.metrics.is_some();
        let needs = Needs { rings, ring_bytes, follows_scheduler, counters: &meters.counters };
        let mut probes = Probes::load(&needs).context("cannot load the probes")?;
        probes.control.configure(|settings| {
            settings.metrics_bytes = if meters.metrics.is_empty() { 0 } else { meters.record_bytes() as u32 };
            settings.has_budget = options.budget.is_some().into();
            settings.counters = meters.counters.len() as u32;
            (settings.paused, settings.records_absences) = (options.starts_paused.into(), options.sched.into());
        })?;
        meters.counters.clear();
        let (remote, orders) = orders::connect()?;
        Ok(Self { probes, options, meters, remote, orders, can_mount: attach::isolate_mounts().is_ok() })
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    pub fn can_mount(&self) -> bool {
        self.can_mount
    }

    /// Makes the next child of `launcher` the job.
    pub fn expect_child_of(&mut self, launcher: Pid) -> Result<()> {
        let namespace = fs::metadata("/proc/self/ns/pid")?;
        self.probes.control.configure(|settings| {
            (settings.namespace_device, settings.namespace_inode) = (namespace.dev(), namespace.ino());
            settings.launcher = launcher.as_raw().cast_unsigned();
            settings.recorder = std::process::id();
        })
    }

    /// Records `job`, which waits to start until `start` is called, and ends when `stop` can be read.
    ///
    /// The calling process must have SIGCHLD blocked, and no children.
    pub fn record(self, job: Pid, spool: File, start: impl FnOnce() + Send, stop: BorrowedFd<'_>) -> Result<Recording> {
        // Processes with links of their own take two descriptors each.
        requirements::allow_most_files()?;
        let journal = &Journal::new(Writer::new(spool).context("cannot write the spool")?);
        self.state_beginning(journal)?;

        let Self { probes, options, remote, orders, can_mount, .. } = self;
        let Probes { programs, control, mut late_notices, rings, tallies } = probes;
        let (programs, selection, cost) = (&programs, &options.selection, OnceLock::new());
        let (newsdesk, name) = namer(&selection.debug_files, journal);
        let budget = options.budget.map(|share| Budget::new(share, &cost, remote));
        let observer = Observer::new(newsdesk.clone(), budget, options.profile.then(Profile::default));
        let (mut drain, drain_stop) = (Drain::new(rings, tallies, observer, journal), EventFd::new()?);
        let (held, drained, _tracepoints) = thread::scope(|scope| {
            let drained = scope.spawn(|| (drain.run(&drain_stop), drain.end()));
            scope.spawn(name);
            scope.spawn(|| {
                match cost::measure(&programs.enter, journal) {
                    Ok(measured) => _ = cost.set(measured),
                    Err(error) if options.budget.is_some() => {
                        journal.warn(format!("--budget has no effect: {error:#}"))
                    }
                    // The summary has no estimate, and lacks nothing else.
                    Err(_) => {}
                }
            });
            let held = join(scope.spawn(move || {
                let functions = Functions::new(selection, programs, journal, newsdesk);
                let mut attacher = Attacher::new(control, journal, programs, functions, can_mount);
                let holder = Holder::seize(job, &mut attacher, journal).context(requirements::NO_PTRACE)?;
                start();
                holder.run(&mut late_notices, &orders, stop)?;
                Ok(attacher.finish())
            }));
            _ = drain_stop.write(1);
            match drained.join() {
                Ok((drained, tracepoints)) => (held, drained, Some(tracepoints)),
                Err(_) => (held, Err(anyhow::anyhow!("the drain has crashed")), None),
            }
        });
        let (control, links) = held?;
        report(&control.counters()?, journal);
        if drained.is_ok() {
            journal.state(&Fact::Stopped { time: now() });
        }
        let failure = journal.failure().map(|cause| format!("the spool cannot be written: {cause}"));
        Ok(Recording { links, failure: failure.or(drained.err().map(|error| format!("{error:#}"))) })
    }

    fn state_beginning(&self, journal: &Journal) -> Result<()> {
        let (time, date) = (now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64);
        journal.state(&Fact::Started { time, date, host: gethostname()?.to_string_lossy().into() });
        journal.state(&Fact::Options { max_depth: self.options.max_depth, metrics: self.meters.metrics.clone() });
        if self.options.starts_paused {
            journal.state(&Fact::Switched { time, on: false });
        }
        if !self.meters.missing.is_empty() {
            let missing = self.meters.missing.join(" and ");
            journal.warn(format!("this machine has no hardware counters, so {missing} are left out"));
        }
        Ok(())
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
