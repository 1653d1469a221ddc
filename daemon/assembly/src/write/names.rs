//! The regions and attributes that an archive can have.

use rtrace_otf2::{AttributeRef, RegionRole};
use rtrace_probes::calls::{Operation::*, POLLS, Role, Signature};

/// Spans the time in which a location's events were lost.
pub const LOST_REGION: &str = "EVENTS LOST";

#[derive(Clone, Copy)]
pub enum Attribute {
    ProcessId,
    ThreadId,
    Signal,
    Polls,
    PollTime,
    LostEvents,
    EndUnseen,
}

/// In the order of `Attribute`.
pub const ATTRIBUTES: [(&str, &str); 7] = [
    ("ProcessId", "Process identifier"),
    ("ThreadId", "Thread identifier"),
    ("Signal", "The signal that ended the process"),
    ("Polls", "Fruitless calls that are folded into this region"),
    ("PollTime", "Nanoseconds that the folded calls spent in MPI"),
    ("LostEvents", "Enter and Leave events that found the buffer full"),
    ("EndUnseen", "The call was not seen to return, and was over by this time or was cut off by it"),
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

pub fn role(region: &str) -> RegionRole {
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
