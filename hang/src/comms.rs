//! Finds each rank's process, and puts the communicators together from what their members say.

use crate::model::{Job, Match, Operation, Process};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

/// A larger size is taken for a mistake in reading it.
const MAX_RANKS: u32 = 1 << 24;

pub struct SharedComm {
    pub name: String,
    /// World ranks, by the rank in the communicator. `None` for a member that has not been seen.
    pub members: Vec<Option<u32>>,
}

/// An index into `World::comms`.
pub type CommIndex = usize;

pub struct World<'a> {
    /// By rank. It is empty for a job without MPI.
    pub processes: Vec<Option<&'a Process>>,
    /// The first is `MPI_COMM_WORLD`.
    pub comms: Vec<SharedComm>,
    /// For a world rank and a context, the communicator and the rank in it.
    memberships: FxHashMap<(u32, u32), (CommIndex, u32)>,
    /// The number of ranks that belong to other worlds, and are left out.
    pub outsiders: usize,
}

impl<'a> World<'a> {
    /// Takes the world of the first process that has a rank.
    pub fn of(job: &'a Job) -> Self {
        let is_rank = |process: &&Process| process.rank.is_some_and(|(rank, size)| rank < size && size <= MAX_RANKS);
        let key = |process: &'a Process| (process.rank.map_or(0, |(_, size)| size), process.world.as_ref());
        let (size, name) = job.processes.iter().find(is_rank).map_or((0, None), key);
        let (mut processes, mut outsiders) = (vec![None; size as usize], 0);
        for process in job.processes.iter().filter(is_rank) {
            let slot = process.rank.and_then(|(rank, _)| processes.get_mut(rank as usize));
            match slot.filter(|slot| slot.is_none() && key(process) == (size, name)) {
                Some(slot) => *slot = Some(process),
                None => outsiders += 1,
            }
        }
        let world = SharedComm { name: "MPI_COMM_WORLD".into(), members: (0..size).map(Some).collect() };
        let mut own = Self { processes, comms: vec![world], memberships: FxHashMap::default(), outsiders };
        own.add_comms();
        own
    }

    fn add_comms(&mut self) {
        let mut claims = IndexMap::<_, Vec<_>>::new();
        for (rank, process) in self.ranks() {
            let valid = process.comms.iter().filter(|it| it.rank < it.size && it.size as usize <= self.processes.len());
            valid.for_each(|comm| claims.entry((comm.context, comm.leader, comm.size)).or_default().push((rank, comm)));
        }
        for ((context, _, size), claims) in claims {
            let mut members = vec![None; size as usize];
            // Two communicators that cannot be told apart stay unknown.
            if claims.iter().all(|&(rank, comm)| members[comm.rank as usize].replace(rank).is_none()) {
                let name = claims.iter().find_map(|(_, comm)| comm.name.clone());
                let index = self.comms.len();
                self.memberships.extend(claims.iter().map(|&(rank, comm)| ((rank, context), (index, comm.rank))));
                let name = name.unwrap_or_else(|| format!("a communicator of {size}"));
                self.comms.push(SharedComm { name, members });
            }
        }
    }

    /// The ranks that have been seen.
    pub fn ranks(&self) -> impl Iterator<Item = (u32, &'a Process)> + use<'a, '_> {
        (0..).zip(&self.processes).filter_map(|(rank, process)| Some((rank, (*process)?)))
    }

    pub fn process(&self, rank: u32) -> Option<&'a Process> {
        *self.processes.get(rank as usize)?
    }

    pub fn comm(&self, rank: u32, context: u32) -> Option<CommIndex> {
        if context == 0 { Some(0) } else { self.memberships.get(&(rank, context)).map(|&(comm, _)| comm) }
    }

    pub fn member(&self, comm: CommIndex, rank: u32) -> Option<u32> {
        *self.comms[comm].members.get(rank as usize)?
    }

    /// The communicator of one of a rank's operations, and its peer as a world rank.
    pub fn resolve(&self, rank: u32, operation: &Operation) -> (Option<CommIndex>, Match) {
        let comm = operation.context.and_then(|context| self.comm(rank, context));
        let peer = match operation.peer {
            Match::Only(peer) => comm.and_then(|comm| self.member(comm, peer)).map_or(Match::Unknown, Match::Only),
            other => other,
        };
        (comm, peer)
    }
}
