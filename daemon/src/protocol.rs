//! The messages between a recorder and its helper. The probes' structs are sent as their bytes.
//!
//! On the first socket, the recorder sends an `Opening` and then `Request`s, and gets `Reply`s. On a second socket, the
//! helper sends `Event`s.

pub use crate::arch::{Registers, sampled_registers};

use serde::{Deserialize, Serialize};
use serde_with::{As, Same};

/// Both sides must have the same probes, and so the same release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The first message. The answer is `Reply::Opened`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Opening {
    pub version: String,
    /// The recorder's process id in its own PID namespace.
    pub pid: u32,
    /// The size of each ring: a power of two, of a page or more.
    pub ring_bytes: Option<u32>,
    /// Record the intervals in which threads are off the CPU.
    pub sched: bool,
    /// The system calls to record, as `Followed` bits.
    pub followed: u32,
    /// The names of the metrics to record. An empty list asks for the defaults.
    pub metrics: Option<Vec<String>>,
    pub starts_paused: bool,
    pub has_budget: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Attaches to processes and their descendants. The message carries a pidfd for each process. They stay stopped
    /// until the recorder sends `Done`. After that, only a launch may be repeated.
    Attach {
        is_launch: bool,
    },
    /// Places probes in the file whose descriptor the message carries. Only root may leave out `pid`, and the probes
    /// then apply to every process that maps the file.
    Link {
        program: Program,
        on_return: bool,
        pid: Option<i32>,
        sites: Vec<Site>,
    },
    /// Removes the probes of these links. With `wait`, `Reply::Done` follows when they are gone.
    Close {
        links: Vec<u64>,
        wait: bool,
    },
    /// Asks for a perf event on a thread of the job. `Reply::Done` carries it, unless the thread has ended.
    Sample(SampleEvent),
    /// Asks for the records and counts that threads have not yet sent to a ring buffer.
    Tallies,
    /// Asks for the probes' diagnostic counters.
    Counters,
    /// Pauses or resumes the recording. The reply tells the recorder that the change is in effect.
    Switch {
        is_paused: bool,
        time: u64,
    },
    /// Stops all threads of a process until the recorder sends `Done`, so that it can patch their code. The answer is
    /// `Reply::Attached`, or a refusal, which needs no `Done`.
    Suspend {
        pid: i32,
    },
    /// Removes all probes and detaches from the job.
    Leave,
    // The remaining requests get no reply.
    Set(Setting),
    /// Detaches from a process, if it is attached. For a debugger, `last` is its thread that is stopped for the current
    /// `Notice` or `Executed`. That thread runs again once the processes that it may attach to are detached.
    Release {
        pid: i32,
        last: Option<i32>,
    },
    /// Sets the instruction pointer of a thread that `Suspend` has stopped.
    Redirect {
        tid: i32,
        address: u64,
    },
    /// The recorder has handled the last event, attach or suspension.
    Done,
    /// The probes are to stop no more threads. `Event::Finished` follows. With `lingers`, the job's last processes
    /// first get a moment to exit.
    Stop {
        lingers: bool,
    },
}

/// A perf event that samples one thread's registers and stack.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SampleEvent {
    pub tid: i32,
    /// The nanoseconds of CPU time between two samples.
    pub period: u64,
    /// How much of the stack to copy: a multiple of 8.
    pub stack_bytes: u16,
    /// Each sample makes the descriptor readable.
    pub wakes_reader: bool,
}

/// The BPF program that a probe runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    /// For the start of an MPI call.
    Enter,
    /// For the end of an MPI call.
    Leave,
    /// For functions and annotations.
    Site,
    /// For language and task runtimes.
    Runtime,
}

/// An instruction to probe.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Site {
    pub file_offset: u64,
    /// Passed to the program at each hit.
    pub cookie: u64,
    /// The file offset of a USDT semaphore, which the kernel increments while the probe is in place, or 0 for none.
    pub semaphore: u64,
}

impl Site {
    pub fn new(file_offset: u64, cookie: u64) -> Self {
        Self { file_offset, cookie, semaphore: 0 }
    }
}

/// A value for the probes' maps. No setting affects which processes are traced.
#[derive(Debug, Serialize, Deserialize)]
pub enum Setting {
    /// Which arguments of an MPI call to read.
    Plan { call: u16, plan: Vec<u8> },
    /// How an MPI library lays out its objects.
    Library { id: u16, library: Vec<u8> },
    /// Mapping this file no longer stops a thread.
    IgnoreMappingsOf(Vec<u8>),
    /// Undoes each `IgnoreMappingsOf`.
    WatchAllMappings,
    /// The kinds of MPI callback that the recorder already knows the job to use. They no longer stop a thread.
    Hazards(u8),
    /// The job has annotations that pause and resume the recording.
    HasSwitches,
    /// Probes may move into the job's processes, so those whose probes are hot are to be reported.
    MovesProbes,
    /// Open MPI's libraries have a `SITE_WAIT` probe, which finds the statuses that the job ignores.
    FollowsWaits,
    /// How far below the top of its frame `mca_pml_ucx_recv` keeps what UCX has received.
    UcxReceive { offset_in_page: u32, depth: u32 },
    /// Whether a return address has a probe. With `None`, the probes ask about the address again.
    Watch { pid: i32, address: u64, has_probe: Option<bool> },
    /// The rules for unwinding the frames of Fortran bindings.
    BindingFrames(Vec<(u64, [u32; 4])>),
    /// Where a process has mapped Fortran bindings. `bindings` is empty if it has none.
    Bindings { pid: i32, bindings: Vec<u8> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The message carries the socket for events, the maps `marks`, `saved_returns` and `pending_stops`, the ring
    /// buffer of the process tree, and the ring buffers for calls.
    Opened(Opened),
    Attached {
        threads: Vec<Thread>,
        refusals: Vec<String>,
    },
    /// The link's id, or `None` if the process has ended.
    Linked(Option<u64>),
    Bytes(Vec<u8>),
    Done,
    Refused(String),
}

/// What the kernel has turned out to offer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub metrics: Vec<MetricSlot>,
    /// Defaults that the machine lacks.
    pub missing_metrics: Vec<String>,
    pub cost: Result<Cost, String>,
    /// A link for one process covers all its threads.
    pub filters_by_process: bool,
    /// The kernel has no `uprobe_multi` links, so each probe is slow to remove.
    pub has_single_probes: bool,
    /// The probes cannot take page faults.
    pub is_plain: bool,
}

/// A metric that is recorded, and its place in a METRICS record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetricSlot {
    pub name: String,
    pub description: String,
    pub is_nanoseconds: bool,
    /// The index of the metric's 64-bit word.
    pub slot: usize,
}

/// Nanoseconds that one probe hit costs, and what single-stepping adds to that.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    pub trap: u64,
    pub step: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    pub pid: i32,
    pub tid: i32,
    /// `None` if the thread is asleep in the kernel and did not stop.
    #[serde(with = "As::<Option<[Same; size_of::<Registers>() / 8]>>")]
    pub registers: Option<Registers>,
}

/// Something that happened in the job. The helper handles no other stop until the recorder has sent `Request::Done`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Forked {
        parent: i32,
        child: i32,
    },
    /// The process has started its first thread of its own, which it may join.
    ThreadCreated {
        pid: i32,
    },
    Executed {
        pid: i32,
    },
    /// A probe asks for the recorder's attention. If `tid` is `None`, no thread could be stopped for it.
    Notice {
        tid: Option<i32>,
        notice: Vec<u8>,
    },
    /// A signal handler is about to run in a process that has return probes on functions.
    SignalHandler {
        pid: i32,
    },
    /// `stopped` is the nanoseconds for which the helper has kept the process's threads in ptrace stops.
    Ended {
        pid: i32,
        stopped: u64,
    },
    /// The process goes on, and is no longer traced.
    Left {
        pid: i32,
        why: String,
    },
    /// No thread of the job is left.
    Empty,
    /// The last event, after `Request::Stop`.
    Finished,
}
