//! What `--last` keeps of the events that have expired, so that the later ones can be understood and all be counted.

use crate::total::Total;
use serde::{Deserialize, Serialize};

/// Unpacked records.
pub type RecordWords = Vec<u64>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The spool has all events from this time on.
    pub since: u64,
    pub streams: Vec<StreamRest>,
    pub threads: Vec<ThreadState>,
    pub processes: Vec<ProcessState>,
    pub totals: Vec<Total>,
    /// The nanoseconds of the expired samples, by stack, without those of waiting threads.
    pub samples: Vec<(u32, u64)>,
}

/// How to read a stream of calls whose first frames are gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamRest {
    pub stream: u32,
    /// The bytes of those frames, as tallies count them.
    pub bytes: u64,
    /// Their records that have not expired.
    pub head: RecordWords,
    /// The number of records in the remaining frames that have.
    pub skip: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadState {
    pub thread: u32,
    /// The expired records that still matter: of open regions, of pending receives, and of calls that made objects.
    pub kept: RecordWords,
    /// The totals cover the thread until this time.
    pub counted_until: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessState {
    /// The id of its first thread.
    pub process: u32,
    /// Sorted by time.
    pub collectives: Vec<Collectives>,
    pub messages: Vec<Messages>,
}

/// A communicator, window, file or persistent collective of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommKey {
    World,
    Own,
    /// The library's context id.
    Preexisting(u32),
    /// The time of the call that created it.
    Created(u64),
}

/// Expired collectives, which came after the kept call that began at the time `after`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collectives {
    pub after: u64,
    pub comm: CommKey,
    pub count: u64,
}

/// The expired messages on one communicator. Each entry is a peer's rank, a tag and a number.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Messages {
    pub comm: CommKey,
    /// If not, the lists are empty.
    pub is_counted: bool,
    pub sent: Vec<(u32, u32, u64)>,
    pub received: Vec<(u32, u32, u64)>,
}
