//! Processes, threads and the programs that they run.

use rtrace_probes::layout::Tally;
use rtrace_spool::{Blocked, EventBuffer, Placement, Scheduling, ThreadId, Unwritten, World, checkpoint::StreamRest};
use serde::{Deserialize, Serialize};
use std::{ops::Range, process::ExitStatus};
use zerocopy::FromZeros;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessIndex(pub usize);

pub struct Thread {
    pub id: ThreadId,
    pub tid: u32,
    /// The creating thread's index in `Process::threads`.
    pub creator: Option<usize>,
    /// The MPI library started the thread.
    pub helper: bool,
    /// The thread pointer, near which lies the `pthread_t` by which `pthread_join` names the thread.
    pub handle: u64,
    pub created: u64,
    pub ended: Option<u64>,
    /// The events from the kernel's probes.
    pub kernel_stream: StreamState,
    /// The events from the preloaded library: a stream for each program that the thread has run, and more for
    /// signal handlers that have interrupted the library.
    pub thread_buffers: Vec<StreamState>,
    /// The expired events that `--last` has kept, and the time until which its totals cover the thread.
    pub kept: Option<(StreamState, u64)>,
    /// The thread has a new stream after each pause.
    pub samples: Vec<SampleStream>,
    /// The MPI call that the thread was in at the attach.
    pub blocked: Option<Blocked>,
    /// The thread's name in the kernel at its exit; empty if that equals the process's name.
    pub name: String,
}

pub struct SampleStream {
    pub id: u32,
    /// `None` if the recorder was killed.
    pub scheduling: Option<Scheduling>,
}

/// A stream of calls, and its state when the recorder last looked at its writer.
pub struct StreamState {
    pub rest: StreamRest,
    pub unwritten: Unwritten,
    /// For a thread buffer: the nanoseconds that recording has cost the thread.
    pub cost: u64,
}

impl StreamState {
    pub(super) fn new(stream: ThreadId) -> Self {
        let unwritten = Unwritten { tally: Tally::new_zeroed(), events: EventBuffer::default() };
        Self { rest: StreamRest { stream: stream.0, ..StreamRest::default() }, unwritten, cost: 0 }
    }
}

impl Thread {
    /// Without the kept events.
    pub fn streams(&self) -> impl Iterator<Item = &StreamState> {
        self.thread_buffers.iter().chain([&self.kernel_stream])
    }

    pub fn streams_mut(&mut self) -> impl Iterator<Item = &mut StreamState> {
        self.thread_buffers.iter_mut().chain([&mut self.kernel_stream])
    }
}

#[derive(Clone, Default)]
pub struct Program {
    pub since: u64,
    pub path: String,
    /// The first is the program's name.
    pub arguments: Vec<String>,
    pub placement: Placement,
}

pub struct Process {
    pub index: ProcessIndex,
    /// An index into `Input::hosts`.
    pub host: usize,
    pub pid: u32,
    pub parent: Option<ProcessIndex>,
    pub created: u64,
    pub ended: Option<(u64, ExitStatus)>,
    pub threads: Vec<Thread>,
    /// The programs that this process has started itself.
    pub(super) programs: Vec<Program>,
    /// The last time that an annotation in an ancestor paused or resumed the recording.
    pub inherited_switch: Option<Switch>,
    /// The files that call MPI, in the order in which they were mapped.
    pub(super) mappings: Vec<Mapping>,
    pub attach: Option<Attach>,
    /// When rtrace detached from the process.
    pub left: Option<u64>,
}

/// The state of a process at the time when rtrace attached to it.
pub struct Attach {
    pub has_mpi: bool,
    pub world: Option<World>,
    /// The process was inside `MPI_Init`.
    pub was_initialising: bool,
}

/// The recording was paused or resumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Switch {
    pub time: u64,
    pub on: bool,
}

/// The code of a file that calls MPI, in a process's address space.
#[derive(Clone)]
pub struct Mapping {
    pub module: u32,
    pub code: Range<u64>,
    pub bias: u64,
    pub since: u64,
    /// When the process started another program.
    pub until: u64,
}

/// What all processes of one spool have in common.
#[derive(Default)]
pub struct Recording {
    /// The last time at which the recording is known to have run.
    pub stopped: u64,
    /// Until this time the spool has the calls of all threads. After it, their records end one by one.
    pub known_until: u64,
    /// After this time only some kinds of probe were still recording.
    pub stopping: Option<u64>,
    /// The recording was not cut short.
    pub is_whole: bool,
    /// The pauses and resumptions that apply to the whole job.
    pub switches: Vec<Switch>,
}

impl Process {
    /// The arguments of the last program that this process started itself.
    pub fn own_arguments(&self) -> &[String] {
        self.programs.last().map_or(&[], |program| &program.arguments)
    }

    /// Whether the program that runs at `time` began before the process was forked or attached.
    pub fn began_unseen_at(&self, time: u64) -> bool {
        self.attach.is_some() || self.programs.first().is_none_or(|program| time < program.since)
    }
}

impl Program {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("unknown program")
    }
}
