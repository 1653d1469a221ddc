//! One recording, from loading the probes to closing the spool.

use crate::{
    attach::{self, Attacher, Selection},
    bpf::{Link, Probes},
    cost,
    drain::Drain,
    hold::Holder,
    join,
    journal::{Journal, now},
    requirements,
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
    thread,
    time::SystemTime,
};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub selection: Selection,
    /// The size of each ring: a power of two, of a page or more.
    pub ring_bytes: Option<u32>,
}

pub struct Recorder {
    probes: Probes,
    selection: Selection,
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
        attach::close(std::mem::take(&mut self.links));
    }
}

impl Recorder {
    /// Loads the probes, and moves this process into the job's mount namespace. The process must have one thread.
    pub fn prepare(options: Options) -> Result<Self> {
        requirements::check()?;
        let processors = sysconf(SysconfVar::_NPROCESSORS_ONLN)?.unwrap_or(1);
        let rings = u32::try_from(processors)?.clamp(1, MAX_RINGS);
        let ring_bytes = options.ring_bytes.unwrap_or(if rings <= 8 { 16 << 20 } else { 8 << 20 });
        let probes = Probes::load(rings, ring_bytes).context("cannot load the probes")?;
        Ok(Self { probes, selection: options.selection, can_mount: attach::isolate_mounts().is_ok() })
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
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        journal.state(&Fact::Started { time: now(), date, host: gethostname()?.to_string_lossy().into() });

        let Probes { enter, leave, control, mut late_notices, rings, tallies } = self.probes;
        let mut attacher = Attacher::new(control, journal, [&enter, &leave], self.selection, self.can_mount);
        let (mut drain, drain_stop) = (Drain::new(rings, tallies, journal), EventFd::new()?);
        let (held, drained) = thread::scope(|scope| {
            let drained = scope.spawn(|| drain.run(&drain_stop));
            // Without it the summary has no estimate, and lacks nothing else.
            scope.spawn(|| cost::measure(&enter, journal));
            let held = join(scope.spawn(|| {
                let holder = Holder::seize(job, &mut attacher, journal).context(requirements::NO_PTRACE)?;
                start();
                holder.run(&mut late_notices, stop)
            }));
            _ = drain_stop.write(1);
            (held, join(drained))
        });
        held?;
        report(&attacher.control.counters()?, journal);
        let links = attacher.finish();
        if drained.is_ok() {
            journal.state(&Fact::Stopped { time: now() });
        }
        let failure = journal.failure().map(|cause| format!("the spool cannot be written: {cause}"));
        Ok(Recording { links, failure: failure.or(drained.err().map(|error| format!("{error:#}"))) })
    }
}

fn report(counters: &Counters, journal: &Journal) {
    let faults = [
        (counters.untracked_threads, "processes or threads are missing: the kernel had no memory to follow them"),
        (counters.lost_tree_records, "starts or ends of processes and threads are lost: they came too fast"),
        (counters.lost_notices, "libraries loaded under a debugger were not looked at, so calls may be missing"),
    ];
    faults.iter().filter(|(count, _)| *count > 0).for_each(|(count, what)| journal.warn(format!("{count} {what}")));
}
