//! What the recorder knows and the probes do not. Times are nanoseconds on the probes' clock.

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
    /// The same two clocks as at the start, later.
    Date {
        time: u64,
        date: u64,
    },
    /// This is one of a job's spools. It is stated again at the end, when more of its hosts may be known.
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
    /// The calls of the stream `id` were recorded in the process, by this thread.
    #[serde(rename = "feed")]
    ThreadBuffer {
        id: u32,
        pid: u32,
        tid: u32,
        time: u64,
    },
    /// The nanoseconds that a thread buffer has cost its thread, at least.
    #[serde(rename = "feed_cost")]
    ThreadBufferCost {
        id: u32,
        time: u64,
    },
    /// The process goes on, and is no longer traced.
    Left {
        pid: u32,
        time: u64,
    },
    /// What the user asked for, as far as the merge has a part in it.
    Options {
        max_depth: Option<u32>,
        metrics: Vec<Metric>,
    },
    /// What is shown of a runtime that the user has asked for.
    Language(Language),
    MessageKinds {
        kinds: Vec<MessageKind>,
    },
    /// Names the functions from `first` on.
    Functions {
        first: u32,
        functions: Vec<Function>,
    },
    /// Stated once the function has been called.
    Defined {
        function: u32,
        source: Source,
    },
    /// A process has the code of a file that calls MPI between `start` and `end`, moved there by `bias`.
    Mapped {
        pid: u32,
        time: u64,
        module: u32,
        start: u64,
        end: u64,
        bias: u64,
    },
    /// What lies before a return address, as the file was linked.
    CallSite {
        module: u32,
        address: u64,
        function: String,
        source: Option<Source>,
    },
    /// A tail call that returns here is not seen to end.
    Unwatched {
        address: u64,
    },
    /// The budget has taken out a function's probes.
    Dropped {
        function: u32,
        time: u64,
    },
    /// The user has switched the recording of the whole job.
    Switched {
        time: u64,
        on: bool,
    },
    /// Stands in place of the threads' records in a profile.
    Totals {
        totals: Vec<Total>,
        lost: u64,
    },
    /// Nanoseconds that one probe hit costs on this machine, and what single-stepping adds to that.
    Cost {
        trap: u64,
        step: u64,
    },
    /// Values that an event source of the recorder has read for a process, each with its time.
    Readings {
        source: String,
        pid: u32,
        values: Vec<(u64, u64)>,
    },
    /// Something that the user must be told.
    Warning {
        text: String,
    },
    /// Some process's MPI calls were not recorded. A warning says which, and why.
    MissingCalls,
    /// The spool has reached its limit, so the last records of any thread may be missing.
    Full,
    /// Missing if the recorder was killed.
    Stopped {
        time: u64,
    },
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
    /// Its word in a METRICS record.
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
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

/// Over all threads. Times are nanoseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub subject: Subject,
    pub calls: u64,
    /// The regions that a full trace would have for them; fewer where polls are folded.
    pub regions: u64,
    /// Those of the regions that end at the time at which they begin.
    pub instants: u64,
    pub inclusive: u64,
    pub exclusive: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Call(u16),
    /// A bit for each polling function.
    Polls(u32),
    Function(u32),
    Region(String),
}

/// What an MPI library held when its process was attached.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct World {
    pub world: Comm,
    pub self_handle: u64,
    /// Without intercommunicators.
    pub others: Vec<Comm>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comm {
    pub handle: u64,
    /// All members have the same, and no other communicator that shares a member has it.
    pub context: u32,
    pub rank: u32,
    pub size: u32,
    /// The library's name for rank 0; 0 if that is unknown.
    pub leader: u64,
    pub name: Option<String>,
}

/// The MPI call that a thread was in when it was attached. A negative source or tag is a wildcard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blocked {
    pub tid: u32,
    pub call: String,
    /// Where its return address lies, what that is, and the one into the program.
    pub place: u64,
    pub return_address: u64,
    pub caller: u64,
    pub source: Option<i32>,
    pub destination: Option<i32>,
    pub tag: Option<i32>,
    pub comm: Option<u64>,
}

/// The lists hold patterns. A pattern may leave out a name's start, up to a `::` or a dot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Language {
    /// As records have it.
    pub runtime: u8,
    pub name: String,
    /// The user's. If any are included, these alone are shown, wherever they are not hidden.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// Left out, while what they call is shown.
    pub skipped: Vec<String>,
    /// Shown, while what they call is left out.
    pub collapsed: Vec<String>,
    /// Left out, with all that they call.
    pub hidden: Vec<String>,
    /// A process that has one of these texts in an argument is no worker.
    pub helpers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageKind {
    pub name: String,
    /// Empty for any.
    pub tags: Vec<u32>,
    /// Its offset in the message, and its value.
    pub byte: Option<(u8, u8)>,
    /// A message with this tag is continued by the next to the same receiver, which has no kind.
    pub chunks: Option<u32>,
    pub role: Option<String>,
}
