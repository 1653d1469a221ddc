//! The regions and attributes that an archive can have.

use rtrace_otf2::{AttributeRef, Paradigm, ParameterRef, RegionRole, Type};
use rtrace_probes::calls::{Operation::*, POLLS, Role, Signature};
use rtrace_spool::Source;

pub const MARKER: ParameterRef = ParameterRef(0);
pub const PREDECESSOR: ParameterRef = ParameterRef(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub paradigm: Paradigm,
    pub name: String,
    pub symbol: String,
    pub source: Option<Source>,
    pub role: RegionRole,
}

impl Region {
    pub fn new(name: &str, paradigm: Paradigm, role: RegionRole) -> Self {
        Self { paradigm, name: name.into(), symbol: name.into(), source: None, role }
    }

    pub fn of_call(name: &str) -> Self {
        Self::new(name, Paradigm::MPI, role(name))
    }

    /// Spans the time in which a location's events were lost.
    pub fn of_loss() -> Self {
        Self::new("EVENTS LOST", Paradigm::TRACER, RegionRole::ARTIFICIAL)
    }

    pub fn of_implicit_barrier() -> Self {
        Self::new("!$omp implicit barrier", Paradigm::OPEN_MP, RegionRole::IMPLICIT_BARRIER)
    }

    /// In the order of `off_cpu::State`.
    pub fn of_off_cpu() -> [Self; 3] {
        let names = ["off CPU: blocked", "off CPU: woken", "off CPU: preempted"];
        names.map(|name| Self::new(name, Paradigm::TRACER, RegionRole::ARTIFICIAL))
    }
}

#[derive(Clone, Copy)]
pub enum Attribute {
    /// It is on most calls, and reference 0 takes a byte less.
    Caller,
    ProcessId,
    ThreadId,
    Signal,
    Polls,
    PollTime,
    LostEvents,
    EndUnseen,
    Unwound,
    MigratedFrom,
    BeginUnseen,
    Peer,
    Tag,
    TaskId,
    SubmitOrder,
    MessageKind,
    MessageRole,
}

/// In the order of `Attribute`.
pub const ATTRIBUTES: [(&str, &str, Type); 17] = [
    ("Caller", "The function that made the call, with its file and line", Type::STRING),
    ("ProcessId", "Process identifier", Type::UINT64),
    ("ThreadId", "Thread identifier", Type::UINT64),
    ("Signal", "The signal that ended the process", Type::UINT64),
    ("Polls", "Fruitless calls that are folded into this region", Type::UINT64),
    ("PollTime", "Nanoseconds that the folded calls spent in MPI", Type::UINT64),
    ("LostEvents", "Enter and Leave events that found the buffer full", Type::UINT64),
    ("EndUnseen", "The call was not seen to return, and was over by this time or was cut off by it", Type::UINT64),
    ("Unwound", "An exception or longjmp left the function at this time", Type::UINT64),
    ("MigratedFrom", "The processor that the thread ran on before", Type::UINT64),
    ("BeginUnseen", "The thread was in the call when the recording began", Type::UINT64),
    ("Peer", "The rank that the call names, in its communicator", Type::UINT64),
    ("Tag", "The tag that the call names", Type::UINT64),
    ("TaskId", "The task's number, which no other in the archive has", Type::UINT64),
    ("SubmitOrder", "The task's place among those that its process has submitted", Type::UINT64),
    ("MessageKind", "What the message is to the program", Type::STRING),
    ("MessageRole", "Its part in work stealing: steal, grant or refusal", Type::STRING),
];

impl From<Attribute> for AttributeRef {
    fn from(attribute: Attribute) -> Self {
        Self(attribute as u32)
    }
}

/// Polls of several functions that were folded together are named after all of them.
pub fn poll_region(functions: u32) -> String {
    let names = (0..).zip(POLLS).filter(|(bit, _)| functions >> bit & 1 != 0).map(|(_, name)| name);
    names.collect::<Vec<_>>().join(" + ")
}

fn role(region: &str) -> RegionRole {
    let first = region.split(' ').next().unwrap_or(region);
    match Signature::of(first).map(|signature| signature.role) {
        Some(Role::Collective(operation) | Role::Neighbourhood(operation)) => match operation {
            Barrier => RegionRole::BARRIER,
            Bcast | Scatter | Scatterv => RegionRole::ONE_TO_ALL,
            Gather | Gatherv | Reduce => RegionRole::ALL_TO_ONE,
            Scan | Exscan => RegionRole::OTHER_COLLECTIVE,
            _ => RegionRole::ALL_TO_ALL,
        },
        Some(Role::Message | Role::Probe | Role::MatchedProbe | Role::MatchedReceive) => RegionRole::POINT_TO_POINT,
        Some(Role::Start | Role::Complete(_) | Role::Cancel | Role::FreeRequest) => RegionRole::POINT_TO_POINT,
        Some(Role::Rma(_)) => RegionRole::RMA,
        Some(Role::Io(_)) => RegionRole::FILE_IO,
        _ => RegionRole::FUNCTION,
    }
}
