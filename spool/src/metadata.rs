//! Metadata: what the recorder knows and the probes do not. Times are nanoseconds on the probes' clock.

use crate::{
    checkpoint::Checkpoint,
    stacks::{Scheduling, Stacks},
    total::Total,
};
use rtrace_probes::abi::Abi;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
pub enum Metadata {
    Started {
        host: String,
        time: u64,
        /// Nanoseconds since 1970, at `time`.
        date: u64,
    },
    /// A later reading of the two clocks in `Started`, from which the merge estimates their drift.
    Date {
        time: u64,
        date: u64,
    },
    DateOffset(DateOffset),
    /// This spool is one of several that belong to a job. The recorder writes the entry again at the end, when it may
    /// know more of the job's hosts.
    Job {
        id: String,
        host: String,
        hosts: Vec<String>,
    },
    /// Names the calls from `first` on. With an ABI, their arguments were recorded as the call table describes them.
    Calls {
        first: u16,
        calls: Vec<(String, Option<Abi>)>,
    },
    Launch(Launch),
    /// The process was running before the recording began.
    #[serde(rename = "adopted")]
    Attached {
        pid: u32,
        time: u64,
        program: String,
        has_mpi: bool,
        world: Option<World>,
    },
    Blocked(Blocked),
    /// The stream `id` has the calls that the preloaded library recorded for the thread `tid`.
    #[serde(rename = "feed")]
    ThreadBuffer {
        id: u32,
        pid: u32,
        tid: u32,
        time: u64,
    },
    /// A lower bound on the nanoseconds that recording to a thread buffer has cost its thread.
    #[serde(rename = "feed_cost")]
    ThreadBufferCost {
        id: u32,
        time: u64,
    },
    /// How long processes have waited for the recorder. Each entry is a pid, the time of its last wait, and
    /// nanoseconds.
    Stalls {
        stalls: Vec<(u32, u64, u64)>,
    },
    /// rtrace has detached from the process, which keeps running.
    Left {
        pid: u32,
        time: u64,
    },
    /// The user's options that affect the merge.
    Options {
        max_depth: Option<u32>,
        metrics: Vec<Metric>,
        #[serde(default)]
        is_profile: bool,
    },
    /// Which functions to show for a runtime that the user chose with `--lang`.
    Language(Language),
    MessageKinds {
        kinds: Vec<MessageKind>,
    },
    /// Names the functions from `first` on.
    Functions {
        first: u32,
        functions: Vec<Function>,
    },
    /// A function's source location, written once the function has been called.
    Defined {
        function: u32,
        source: Source,
    },
    /// A file that calls MPI is mapped from `start` to `end`. `bias` is its load address minus its link address.
    Mapped {
        pid: u32,
        time: u64,
        module: u32,
        start: u64,
        end: u64,
        bias: u64,
    },
    /// The function and source line of the call that returns to `address`, which is a link-time address.
    CallSite {
        module: u32,
        address: u64,
        function: String,
        source: Option<Source>,
    },
    /// This return address has no probe, so the end of a tail call that returns to it is not recorded.
    Unwatched {
        address: u64,
    },
    /// `--budget` has removed a function's probes.
    Dropped {
        function: u32,
        time: u64,
    },
    /// The user has paused or resumed the recording of the whole job.
    Switched {
        time: u64,
        on: bool,
    },
    /// With `--profile`, these totals replace the threads' records.
    Totals {
        totals: Vec<Total>,
        lost: u64,
    },
    /// Nanoseconds that one probe hit costs on this machine, and what single-stepping adds to that.
    Cost {
        trap: u64,
        step: u64,
    },
    /// Pairs of a time and a value that the recorder's event source `source` has sampled for a process.
    Readings {
        source: String,
        pid: u32,
        values: Vec<(u64, u64)>,
    },
    Stacks(Stacks),
    /// The stream of samples `id` belongs to the thread `tid`, which was first seen at `time`.
    SampledThread {
        id: u32,
        pid: u32,
        tid: u32,
        time: u64,
    },
    /// The stream of samples `id` has ended.
    SamplingEnded {
        id: u32,
        time: u64,
        scheduling: Scheduling,
    },
    /// What the host's processes are doing, now that none has made progress for a while: an `rtrace_hang::Job`. Without
    /// one, they make progress again.
    Hang {
        time: u64,
        job: Option<serde_json::Value>,
    },
    Checkpoint(Box<Checkpoint>),
    /// Something that the user must be told.
    Warning {
        text: String,
    },
    /// Some process's MPI calls were not recorded. A warning says which, and why.
    MissingCalls,
    /// The spool has reached its limit, so the last records of any thread may be missing.
    Full,
    /// The in-process probes stop now, and uprobes a little later. The merge leaves out what begins in between.
    Stopping {
        time: u64,
    },
    /// The recording has ended. This entry is missing if the recorder was killed.
    Stopped {
        time: u64,
    },
}

/// In nanoseconds: how far the host's wall clock is ahead of the one on which `attach --job` was run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DateOffset {
    pub ahead: i64,
    pub error: u64,
}

/// A process has started a program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub pid: u32,
    pub time: u64,
    pub arguments: Vec<String>,
    pub placement: Placement,
}

/// What an MPI launcher told the process through its environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub job: Option<String>,
    pub rank: Option<u32>,
    pub size: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: String,
    pub description: String,
    pub is_nanoseconds: bool,
    /// The index of its word in a METRICS record.
    pub slot: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub symbol: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Function,
    /// Another program's USDT probe.
    Probe,
    /// The call in which an OpenMP team starts, works and ends.
    Fork,
    /// What each thread of a team runs.
    Parallel,
    Barrier,
    /// Like `Fork`, for a team whose whole work is a loop.
    LoopFork,
    /// What an OpenMP task runs.
    Task,
    TaskWait,
    /// The call that enters a critical section. A named one has its lock in this argument.
    Critical {
        argument: Option<u8>,
    },
    /// The wait for a turn in an ordered loop.
    Ordered,
    /// The call that sets the OpenMP lock in its first argument.
    Lock,
}

impl Role {
    pub fn is_fork(self) -> bool {
        matches!(self, Self::Fork | Self::LoopFork)
    }
}

/// A location in the source code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

/// The communicators that an MPI library had when rtrace attached to its process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct World {
    pub world: Comm,
    pub self_handle: u64,
    /// The other intracommunicators.
    pub others: Vec<Comm>,
    #[serde(default)]
    pub intercomms: Vec<Intercomm>,
    #[serde(default)]
    pub objects: Vec<CommObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Intercomm {
    /// Its context is the same in both groups.
    pub local: Comm,
    pub remote_size: u32,
    pub remote_leader: u64,
}

/// A window or a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommObject {
    pub handle: u64,
    /// The handle of a communicator with the same members. As a rule the library has made it for this object.
    pub comm: u64,
    /// The name, if it is a file.
    pub file: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comm {
    pub handle: u64,
    /// The context id: equal for all members, and different in any other communicator that shares a member.
    pub context: u32,
    pub rank: u32,
    pub size: u32,
    /// The library's identifier for rank 0, or 0 if it is unknown.
    pub leader: u64,
    pub name: Option<String>,
}

/// The MPI call that a thread was in when it was attached. A negative source or tag is a wildcard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blocked {
    pub tid: u32,
    pub call: String,
    /// The stack address of the call's return address, that return address, and the return address into the program,
    /// which differs if a Fortran binding lies in between.
    pub place: u64,
    pub return_address: u64,
    pub caller: u64,
    pub source: Option<i32>,
    pub destination: Option<i32>,
    pub tag: Option<i32>,
    pub comm: Option<u64>,
}

/// The filters for one runtime's functions. The lists are glob patterns, which may omit a name's prefix up to a `::` or
/// a dot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Language {
    /// The runtime's number in SCRIPT records.
    pub runtime: u8,
    pub name: String,
    /// The user's `-f` patterns. If there are any, only matching functions are shown, unless a caller hides them.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// These functions are left out, and their callees are shown.
    pub skipped: Vec<String>,
    /// These functions are shown, and their callees are left out.
    pub collapsed: Vec<String>,
    /// These functions are left out together with their callees.
    pub hidden: Vec<String>,
    /// A process with one of these strings in an argument is a helper of the runtime, not a worker.
    pub helpers: Vec<String>,
}

/// A rule of `--message-kind`, which names the messages that match it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageKind {
    pub name: String,
    /// The tags that match. An empty list matches any tag.
    pub tags: Vec<u32>,
    /// The offset of a byte in the message, and the value that it must have.
    pub byte: Option<(u8, u8)>,
    /// The size in bytes that the message must have.
    pub size: Option<u64>,
    /// The offset of two bytes in the message that must hold the sender's rank, with the high byte first.
    pub origin: Option<u8>,
    /// A message with this tag is continued by the next to the same receiver, which has no kind.
    pub chunks: Option<u32>,
    pub role: Option<String>,
}
