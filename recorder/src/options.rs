//! What a recording is asked to do.

use crate::{inspect::OnHang, select::Selection, spool::Last};
use nix::unistd::Pid;
use rtrace_probes::layout::Followed;
use rtrace_spool::{DateOffset, Metadata};

/// Which kinds of probe a recording may use, if it has eBPF.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Probes {
    /// Nothing is changed inside the job's processes.
    #[default]
    Uprobes,
    /// The preloaded library records MPI calls. Other probes begin as uprobes, and become patches if they are hot.
    Auto,
    /// Like `Auto`, but code is patched as soon as it is loaded.
    Fast,
}

/// What the user has asked to record.
#[derive(Debug, Default)]
pub struct Options {
    pub selection: Selection,
    pub probes: Probes,
    /// If there is neither privilege nor a daemon, use the preloaded library and patches, whatever `probes` says.
    pub may_do_without_ebpf: bool,
    /// The size of each ring: a power of two, of a page or more.
    pub ring_bytes: Option<u32>,
    pub max_spool_bytes: Option<u64>,
    pub last: Option<Last>,
    pub max_depth: Option<u32>,
    pub starts_paused: bool,
    /// The fraction of a thread's time that the probes on functions may take.
    pub budget: Option<f64>,
    /// Keep totals in place of events.
    pub profile: bool,
    /// Samples of each thread in a second; 0 for none.
    pub sample_rate: u32,
    /// Record off-CPU intervals.
    pub sched: bool,
    /// Record the system calls on files, pipes and sockets.
    pub io: bool,
    /// Record each wait for a contended mutex.
    pub locks: bool,
    /// An empty list asks for the defaults.
    pub metrics: Option<Vec<Metric>>,
    pub membership: Option<Membership>,
    pub date_offset: Option<DateOffset>,
    pub on_hang: Option<OnHang>,
}

impl Options {
    /// Whether the job gets the preloaded library even if it has eBPF.
    pub fn preloads(&self) -> bool {
        self.probes != Probes::Uprobes
    }

    /// Whether `--metrics` asks for counters, which only uprobes can read.
    pub fn has_counters(&self) -> bool {
        self.metrics.as_ref().is_some_and(|all| all.is_empty() || all.iter().any(|metric| metric.is_counter))
    }

    /// The system calls to record, as `Followed` bits.
    pub(crate) fn followed(&self) -> Followed::Type {
        let io = if self.io { Followed::FILES | Followed::CHANNELS } else { 0 };
        io | if self.locks { Followed::MUTEXES } else { 0 }
    }

    /// Whether uprobes on functions may be replaced by patches.
    pub(crate) fn moves_probes(&self) -> bool {
        self.preloads() && !self.has_counters()
    }
}

/// A name in `--metrics`: either a counter that the kernel's probes read, or a value that an event source samples.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metric {
    pub(crate) name: String,
    pub(crate) is_counter: bool,
}

impl Metric {
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// Identifies a spool as one host's part of a job that runs on several.
#[derive(Clone, Debug)]
pub struct Membership {
    pub job: String,
    /// This host and all known hosts of the job, by the launcher's names for them.
    pub host: String,
    pub hosts: Vec<String>,
}

impl From<Membership> for Metadata {
    fn from(Membership { job, host, hosts }: Membership) -> Self {
        Self::Job { id: job, host, hosts }
    }
}

/// The processes to record.
pub enum Job<'a> {
    /// A child of the process that prepared the recorder. The child waits for its probes before it calls `exec`.
    Launched(Pid),
    /// Running processes, with all their descendants.
    Running(&'a [Pid]),
    /// Processes that will be passed one by one to `Remote::admit`, each waiting to call `exec`.
    Ranks,
}

impl Job<'_> {
    /// Those of the job's first processes that are known at the start.
    pub(crate) fn roots(&self) -> &[Pid] {
        match self {
            Self::Launched(pid) => std::slice::from_ref(pid),
            Self::Running(pids) => pids,
            Self::Ranks => &[],
        }
    }
}
