//! What a job's processes have been doing for some seconds.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub processes: Vec<Process>,
    /// How long each of the waits has lasted at least.
    pub seconds: f64,
    /// All of the job's hosts have been looked at, so a rank that is not among `processes` has ended.
    pub is_whole: bool,
    pub warnings: Vec<String>,
}

impl Job {
    /// Puts together what has been seen on some of the job's `hosts`.
    pub fn join(parts: Vec<Self>, hosts: usize) -> Self {
        let mut warnings: Vec<_> = parts.iter().flat_map(|part| part.warnings.clone()).collect();
        warnings.extend((parts.len() < hosts).then(|| format!("only {} of {hosts} hosts have answered", parts.len())));
        warnings.dedup();
        let times = parts.iter().filter(|part| !part.processes.is_empty()).map(|part| part.seconds);
        let (seconds, is_whole) = (times.reduce(f64::min).unwrap_or(0.0), warnings.is_empty());
        Self { processes: parts.into_iter().flat_map(|part| part.processes).collect(), seconds, is_whole, warnings }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub host: String,
    pub pid: i32,
    /// Its rank in `MPI_COMM_WORLD`, and the size of that.
    pub rank: Option<(u32, u32)>,
    /// The launcher's name for its world.
    pub world: Option<String>,
    /// Without `MPI_COMM_WORLD`.
    pub comms: Vec<Comm>,
    pub threads: Vec<Thread>,
    /// The sends and receives that it has posted, and that are not complete.
    pub pending: Vec<Operation>,
    /// The messages that have arrived, and for which it has posted no receive. `None` if those cannot be read.
    pub unexpected: Option<Vec<Message>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comm {
    /// Equal for all members, and different in any other communicator that shares a member. 0 is `MPI_COMM_WORLD`.
    pub context: u32,
    /// Tells apart the communicators that have the same context, or is 0.
    pub leader: u64,
    pub rank: u32,
    pub size: u32,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    /// Outermost first.
    pub stack: Vec<Frame>,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// It belongs to the C library, to MPI or to another runtime.
    #[serde(skip_serializing_if = "std::ops::Not::not", default)]
    pub is_runtime: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum State {
    /// In one MPI call all the time, or polling in vain.
    Waiting(Wait),
    /// It makes MPI calls, and they return.
    Communicating,
    Computing,
    /// In a system call. The text says on what, such as "reading a pipe".
    Blocked(String),
    Sleeping,
    /// It waits for another thread of its process, or belongs to a runtime.
    Idle,
    /// A signal or a debugger has stopped it.
    Stopped,
    /// It has not run for long enough to tell.
    Unseen,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub call: String,
    pub is_polling: bool,
    /// False if the thread may have been in a new call, from the same place, at each look.
    pub is_certain: bool,
    pub need: Need,
}

/// What has to happen for a wait to end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Need {
    All(Vec<Operation>),
    /// Also for a call that waits for some of these operations, where it is not known for which.
    Any(Vec<Operation>),
    Collective {
        context: u32,
        /// No member leaves before all have entered.
        synchronises: bool,
    },
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Send,
    Receive,
}

/// A peer or a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Match {
    Only(u32),
    Any,
    Unknown,
}

impl Match {
    pub fn value(self) -> Option<u32> {
        if let Self::Only(value) = self { Some(value) } else { None }
    }

    pub fn may_equal(self, other: Self) -> bool {
        self.value().zip(other.value()).is_none_or(|(one, other)| one == other)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operation {
    pub direction: Direction,
    pub context: Option<u32>,
    /// A rank in the communicator.
    pub peer: Match,
    pub tag: Match,
    /// MPI has posted it itself, as a part of a collective.
    pub is_internal: bool,
}

impl Operation {
    pub fn unknown(direction: Direction) -> Self {
        Self { direction, context: None, peer: Match::Unknown, tag: Match::Unknown, is_internal: false }
    }

    /// Whether the two may describe the same operation.
    pub fn may_equal(&self, other: &Self) -> bool {
        let same = |one: Match, other: Match| one == other || [one, other].contains(&Match::Unknown);
        (self.direction, self.is_internal) == (other.direction, other.is_internal)
            && self.context.zip(other.context).is_none_or(|(one, other)| one == other)
            && same(self.peer, other.peer)
            && same(self.tag, other.tag)
    }
}

/// One of the program's own messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub context: u32,
    /// A rank in the communicator.
    pub source: u32,
    pub tag: u32,
    /// The send is not complete until the message is received.
    pub sender_waits: bool,
}

impl Process {
    pub(crate) fn waits(&self) -> impl Iterator<Item = &Wait> {
        self.threads
            .iter()
            .filter_map(|thread| if let State::Waiting(wait) = &thread.state { Some(wait) } else { None })
    }

    /// The first thread that may go on without another rank's help.
    pub(crate) fn active_thread(&self) -> Option<&Thread> {
        self.threads.iter().find(|thread| !matches!(thread.state, State::Waiting(_) | State::Idle))
    }

    pub(crate) fn is_stuck(&self) -> bool {
        self.waits().next().is_some() && self.active_thread().is_none()
    }
}

impl Wait {
    pub(crate) fn operations(&self) -> &[Operation] {
        match &self.need {
            Need::All(operations) | Need::Any(operations) => operations,
            Need::Collective { .. } | Need::Unknown => &[],
        }
    }
}
