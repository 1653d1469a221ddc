//! One recording, from loading the probes to closing the spool.

mod kernel;

use crate::{
    fast::{Fast, Stage},
    helper::{Helper, NoDaemon},
    journal::{Journal, now},
    namer::namer,
    orders::{self, Order, Orders, Remote},
    select::Selection,
};
use anyhow::{Context, Result};
use kernel::Kernel;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    unistd::{Pid, gethostname},
};
use rtrace_daemon::protocol::Opened;
use rtrace_daemon::{Metric, requirements};
use rtrace_spool::Metadata;
use std::{
    fs::File,
    os::fd::{AsFd, BorrowedFd},
    thread,
    time::SystemTime,
};

const NOTHING_SEEN: &str = "no MPI call was seen in the process, which cannot see those of a program that has MPI linked \
                            statically; use eBPF for that, as root or with the daemon, and without --fast";

#[derive(Debug, Default)]
pub struct Options {
    pub selection: Selection,
    /// Record MPI calls in the process.
    pub fast: bool,
    /// The job is going to be launched, so the in-process probes can stand in for the kernel's.
    pub is_launch: bool,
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
    pub membership: Option<Membership>,
}

/// Makes a spool one of a job's several.
#[derive(Clone, Debug)]
pub struct Membership {
    pub job: String,
    /// As the launcher calls them: this host, and all that are known.
    pub host: String,
    pub hosts: Vec<String>,
}

impl From<Membership> for Metadata {
    fn from(Membership { job, host, hosts }: Membership) -> Self {
        Self::Job { id: job, host, hosts }
    }
}

impl Options {
    /// The first of those given that only eBPF can serve.
    fn needing_kernel(&self) -> Option<&'static str> {
        let all = [
            (!self.selection.include.is_empty(), "-f"),
            (!self.selection.usdt.is_empty(), "--usdt"),
            (!self.selection.languages.iter().all(|language| language.is_in_process()), "--lang r"),
            (self.budget.is_some(), "--budget"),
            (self.profile, "--profile"),
            (self.sched, "--sched"),
            (self.metrics.is_some(), "--metrics"),
        ];
        all.into_iter().find_map(|(is_given, name)| is_given.then_some(name))
    }
}

pub enum Job<'a> {
    /// A child of the process that prepared the recorder. It waits to start.
    Launched(Pid),
    /// These and all their descendants.
    Running(&'a [Pid]),
    /// Processes that wait to start, and are named one by one to `Remote::admit`.
    Coming,
}

pub struct Recorder {
    /// Or why there is none.
    kernel: Result<Kernel>,
    fast: Option<Fast>,
    options: Options,
    remote: Remote,
    orders: Orders,
}

/// A recording whose spool is complete, and whose job is free of probes.
pub struct Recording {
    helper: Option<Helper>,
    /// Why the spool ends before the job did.
    pub failure: Option<String>,
}

/// What the main thread has seen of a recording that has begun.
struct Followed {
    outcome: Result<()>,
    stopped: u64,
    /// When the spool reached its limit.
    cut: Option<u64>,
    /// Some process has MPI, and no probes on it but those in the process.
    relies_on_fast: bool,
}

impl Recording {
    /// Returns when the kernel holds nothing of it any longer, which takes a moment.
    pub fn await_end(&self) {
        self.helper.iter().for_each(Helper::await_end);
    }
}

impl Recorder {
    /// Has the probes loaded. The process must have one thread.
    pub fn prepare(options: Options) -> Result<Self> {
        let mut kernel = match (Kernel::load(&options), options.needing_kernel()) {
            (Err(error), Some(option)) => return Err(error.context(format!("{option} needs eBPF"))),
            (Err(error), _) if !(options.fast || options.is_launch && error.is::<NoDaemon>()) => return Err(error),
            (kernel, _) => kernel,
        };
        let is_fast = options.fast || kernel.is_err();
        let fast =
            is_fast.then(|| Fast::new(kernel.as_mut().ok().and_then(|kernel| kernel.marks.take()))).transpose()?;
        let (remote, orders) = orders::connect(fast.as_ref().map(|fast| fast.control_block.clone()))?;
        Ok(Self { kernel, fast, options, remote, orders })
    }

    /// Why the recording has to do without eBPF.
    pub fn lack(&self) -> Option<String> {
        let error = self.kernel.as_ref().err()?;
        Some(if error.is::<NoDaemon>() { "no privilege and no daemon".into() } else { format!("no eBPF ({error:#})") })
    }

    /// Where the in-process probes find the recorder, if the job is to have them.
    pub fn address(&self) -> Option<String> {
        self.fast.as_ref().map(Fast::address)
    }

    /// Moves this process, which must have one thread, into the mount namespace of the job that it is going to launch.
    /// Returns whether it may.
    pub fn isolate_mounts(&mut self) -> bool {
        self.kernel.as_mut().is_ok_and(Kernel::isolate_mounts)
    }

    /// What the kernel has turned out to offer.
    pub fn features(&self) -> Option<&Opened> {
        self.kernel.as_ref().ok().map(|kernel| &kernel.opened)
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Calls `start` once the job has its probes, and ends when `stop` can be read. An error means that it never began.
    pub fn record(self, job: &Job<'_>, spool: File, start: impl FnOnce(), stop: BorrowedFd<'_>) -> Result<Recording> {
        // Each file that has probes takes a descriptor.
        requirements::allow_most_files()?;
        let journal = &Journal::new(spool, self.options.max_spool_bytes).context("cannot write the spool")?;
        self.state_beginning(journal)?;

        let Self { kernel, fast, options, remote, orders } = self;
        // Single probes take seconds to come out, and nobody is to wait for that.
        let helper =
            kernel.as_ref().ok().filter(|kernel| !kernel.opened.has_single_probes).map(|kernel| kernel.helper.clone());
        let (newsdesk, name) = namer(&options.selection.debug_files, journal);
        let followed = thread::scope(|scope| {
            scope.spawn(name);
            let newsdesk = newsdesk;
            let stage = Stage { options: &options, journal, namer: &newsdesk, remote: &remote };
            let follow = || match kernel {
                Ok(kernel) => kernel.follow(job, stage, &orders, start, stop),
                Err(_) => {
                    start();
                    Ok(Followed {
                        outcome: obey(&orders, journal, stop),
                        stopped: now(),
                        cut: None,
                        relies_on_fast: true,
                    })
                }
            };
            let Some(fast) = fast else { return follow() };
            let pid = if let &Job::Launched(pid) = job { pid } else { Pid::this() };
            let (followed, served) = fast.serve(pid, stage, follow)?;
            let followed = followed?;
            if followed.relies_on_fast && !served.has_seen_calls {
                journal.warn_of_missing_calls(NOTHING_SEEN.into());
            }
            Ok(Followed { cut: followed.cut.max(served.cut), stopped: now(), ..followed })
        })?;
        if followed.cut.is_some() {
            journal.state_full();
        }
        let (time, date) = clocks();
        journal.state(&Metadata::Date { time, date });
        if followed.outcome.is_ok() {
            journal.state(&Metadata::Stopped { time: followed.cut.unwrap_or(followed.stopped) });
        }
        let failure = journal.failure().map(|cause| format!("the spool cannot be written: {cause}"));
        Ok(Recording { helper, failure: failure.or(followed.outcome.err().map(|error| format!("{error:#}"))) })
    }

    fn state_beginning(&self, journal: &Journal) -> Result<()> {
        self.options.membership.iter().for_each(|membership| journal.state(&membership.clone().into()));
        let (time, date) = clocks();
        journal.state(&Metadata::Started { time, date, host: gethostname()?.to_string_lossy().into() });
        let metrics = self.kernel.as_ref().map_or(vec![], |kernel| kernel.opened.metrics.clone());
        let metrics = metrics
            .into_iter()
            .map(|metric| rtrace_spool::Metric {
                name: metric.name,
                description: metric.description,
                is_nanoseconds: metric.is_nanoseconds,
                slot: metric.slot,
            })
            .collect();
        journal.state(&Metadata::Options { max_depth: self.options.max_depth, metrics });
        let selection = &self.options.selection;
        for language in &selection.languages {
            journal.state(&Metadata::Language(language.describe(selection)));
            language.caveat(selection).into_iter().for_each(|caveat| journal.warn(caveat.into()));
        }
        if !selection.message_kinds.is_empty() {
            journal.state(&Metadata::MessageKinds { kinds: selection.message_kinds.clone() });
        }
        if self.options.starts_paused {
            journal.state(&Metadata::Switched { time, on: false });
        }
        self.kernel.iter().for_each(|kernel| kernel.state_beginning(&self.options, journal));
        Ok(())
    }
}

/// A time on the probes' clock, with its date. Of several readings it is the one that was least disturbed.
fn clocks() -> (u64, u64) {
    let read = |_| (now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64, now());
    let (before, date, after) = (0..5).map(read).min_by_key(|(before, _, after)| after - before).unwrap_or_default();
    (before.midpoint(after), date)
}

/// All that the main thread has to do without eBPF.
fn obey(orders: &Orders, journal: &Journal, stop: BorrowedFd<'_>) -> Result<()> {
    loop {
        let mut all = [orders.as_fd(), stop].map(|source| PollFd::new(source, PollFlags::POLLIN));
        match poll(&mut all, PollTimeout::NONE) {
            Err(Errno::EINTR) => continue,
            outcome => outcome?,
        };
        for order in orders.take() {
            match order {
                Order::Switch { on, done } => {
                    journal.state(&Metadata::Switched { time: now(), on });
                    _ = done.send(());
                }
                Order::State(metadata) => journal.state(&metadata),
                Order::Admit { .. } | Order::DropFunctions(_) => {}
                Order::Stop => return Ok(()),
            }
        }
        if all[1].any().unwrap_or(true) {
            return Ok(());
        }
    }
}
