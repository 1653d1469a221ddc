//! Identifiers of one process's MPI objects.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// An index into `Objects::comms`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LocalComm(pub usize);

impl LocalComm {
    /// Stands for every handle whose creation was not seen.
    pub const UNKNOWN: Self = Self(0);
    pub const WORLD: Self = Self(1);
    pub const SELF: Self = Self(2);
}

/// An index into `Objects::groups`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LocalGroup(pub usize);

/// A collective call: its communicator, and its index among that communicator's collectives.
pub type CollectiveId = (LocalComm, u64);

/// Where a process's first recorded collective on a communicator lies among the collectives of all members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FirstCollective {
    Number(u64),
    /// The position is unknown. The number differs from member to member.
    Unknown(u32),
}

pub type FirstCollectives = FxHashMap<LocalComm, FirstCollective>;
