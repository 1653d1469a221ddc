//! The communicators and groups of the whole job.

use crate::{
    mpi::{
        replay::{LocalComm, LocalGroup, Neighbours, Purpose},
        worlds::Member,
    },
    tree::ProcessIndex,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// The members of a group, in rank order.
pub type Members = Arc<[Member]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommIndex(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    World(usize),
    /// One process's `MPI_COMM_SELF`.
    Own,
    Derived,
}

/// A communicator as all its members share it.
pub struct SharedComm {
    pub kind: Kind,
    pub purpose: Purpose,
    /// The two groups of an intercommunicator. In an intracommunicator the second is empty.
    pub sides: [Members; 2],
    /// A parent comes before its children in `Comms::all`.
    pub parent: Option<CommIndex>,
    /// The name that the lowest member with a name for it has set.
    pub name: Option<String>,
    /// The communicator in one of its members.
    pub representative: Local,
    /// The number of leading collectives that all members recorded, apart from those in `incomplete`.
    pub(super) collectives: u64,
    /// Those before this number have expired in some member.
    pub(super) expired: u64,
    pub(super) incomplete: FxHashSet<u64>,
    /// Until this time all sends of all members are known.
    pub known_until: u64,
}

impl SharedComm {
    pub fn is_inter(&self) -> bool {
        !self.sides[1].is_empty()
    }

    /// The group that the ranks in the calls of a member of `side` refer to.
    pub fn peers(&self, side: usize) -> &Members {
        &self.sides[if self.is_inter() { 1 - side } else { side }]
    }

    /// Whether all members recorded the collective with this number.
    pub fn is_complete(&self, collective: u64) -> bool {
        (self.expired..self.collectives).contains(&collective) && !self.incomplete.contains(&collective)
    }
}

/// One process's communicator.
pub type Local = (ProcessIndex, LocalComm);

/// The shared communicator that a process's communicator is, and the side that the process is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Membership {
    pub comm: CommIndex,
    pub side: usize,
}

#[derive(Default)]
pub struct Comms {
    pub all: Vec<SharedComm>,
    pub(super) memberships: FxHashMap<Local, Membership>,
    pub(super) groups: FxHashMap<(ProcessIndex, LocalGroup), Members>,
    pub(super) neighbours: FxHashMap<ProcessIndex, FxHashMap<LocalComm, Neighbours>>,
    no_neighbours: FxHashMap<LocalComm, Neighbours>,
}

impl Comms {
    pub fn membership(&self, local: Local) -> Option<Membership> {
        self.memberships.get(&local).copied()
    }

    pub fn get(&self, comm: CommIndex) -> &SharedComm {
        &self.all[comm.0]
    }

    pub fn group(&self, process: ProcessIndex, group: LocalGroup) -> Option<&Members> {
        self.groups.get(&(process, group))
    }

    pub fn neighbours(&self, process: ProcessIndex) -> &FxHashMap<LocalComm, Neighbours> {
        self.neighbours.get(&process).unwrap_or(&self.no_neighbours)
    }
}
