//! The MPI objects of one process, each with the information from which its members can be derived.

use super::{
    action::QueueKey,
    ids::{CollectiveId, LocalComm, LocalGroup},
    topology::Topology,
};
use indexmap::{IndexMap, IndexSet};
use rtrace_probes::{
    calls::Derivation,
    layout::{self, Checked, World},
};
use rtrace_spool::checkpoint::CommKey;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

/// More ranks than any machine has. A larger size comes from a damaged spool, and must not be allocated.
pub const MAX_RANKS: u32 = 1 << 24;

/// A communicator's rank and sizes, as the library reports them. In an intracommunicator, `peers` equals `size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub rank: u32,
    pub size: u32,
    pub peers: u32,
}

pub(super) fn shape_of(comm: &layout::Comm) -> Option<Shape> {
    let [rank, size, peers] = [comm.rank, comm.size, comm.remote_size].map(i32::cast_unsigned);
    (rank < size && size <= MAX_RANKS && (1..=MAX_RANKS).contains(&peers)).then_some(Shape { rank, size, peers })
}

/// Tells apart the communicators that one call creates. It is equal for the members of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Colour(i64),
    Group(LocalGroup),
    /// The library chose the members, as in `MPI_Comm_split_type`.
    Unknown,
}

/// How the local leader of an `MPI_Intercomm_create` names the remote leader.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rendezvous {
    pub comm: LocalComm,
    pub peer: u32,
    pub tag: i32,
    pub nth: u32,
}

/// How a communicator was created.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Origin {
    Unknown,
    World,
    Own,
    /// It existed before the recording. The number is the library's context id, which is the same for all members.
    Preexisting(u32),
    Copy(CollectiveId),
    Part(CollectiveId, Part),
    Groups {
        parent: Option<LocalComm>,
        local: LocalGroup,
        remote: Option<LocalGroup>,
    },
    /// One side of a new intercommunicator.
    Bridge {
        collective_id: CollectiveId,
        derivation: Derivation,
        rendezvous: Option<Rendezvous>,
        during: (u64, u64),
    },
    Parent,
}

/// Windows, files and persistent collectives have members and collectives too, so they are kept as communicators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Comm,
    Window {
        allocates: bool,
    },
    /// An index into `Objects::file_names`.
    File(usize),
    /// The runs of one persistent collective.
    Schedule,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comm {
    pub origin: Origin,
    pub purpose: Purpose,
    pub shape: Option<Shape>,
    pub is_inter: bool,
    /// The library's identifiers for rank 0 of the local and the remote group; 0 if it has none.
    pub leaders: [u64; 2],
    pub topology: Topology,
    pub name: Option<String>,
    pub collectives: u64,
    /// The numbers of the collectives that failed, ascending.
    pub failures: Vec<u64>,
    /// The communicator was in use before the recording began.
    pub is_preexisting: bool,
    /// When the call that created it began.
    pub created: u64,
    /// The collectives before this number have expired, but for a few that a checkpoint has kept.
    pub expired_collectives: u64,
}

impl Comm {
    pub(super) fn new(origin: Origin, shape: Option<Shape>) -> Self {
        let (purpose, topology) = (Purpose::Comm, Topology::None);
        Self {
            origin,
            purpose,
            shape,
            is_inter: false,
            leaders: [0; 2],
            topology,
            name: None,
            collectives: 0,
            failures: vec![],
            is_preexisting: false,
            created: 0,
            expired_collectives: 0,
        }
    }

    pub fn key(&self) -> CommKey {
        match self.origin {
            Origin::World => CommKey::World,
            Origin::Own => CommKey::Own,
            Origin::Preexisting(context) => CommKey::Preexisting(context),
            _ => CommKey::Created(self.created),
        }
    }
}

/// A group, as the operations that made it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Group {
    Unknown,
    Local(LocalComm),
    Remote(LocalComm),
    /// FirstCollective, last and stride of each range of ranks.
    Include(LocalGroup, Vec<[i32; 3]>),
    Exclude(LocalGroup, Vec<[i32; 3]>),
    Union(LocalGroup, LocalGroup),
    Intersection(LocalGroup, LocalGroup),
    Difference(LocalGroup, LocalGroup),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Init {
    pub rank: u32,
    pub size: u32,
    pub visibility: Visibility,
}

/// How much the probes can see of the process's library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Visibility {
    /// The library is unknown, so its calls have regions but no records.
    Names,
    /// The library's object layouts failed their checks, so only the arguments are known.
    Arguments,
    Objects,
}

impl Visibility {
    pub(super) fn of(record: &World) -> Self {
        if !record.checked & (Checked::COMMS | Checked::TYPES) == 0 { Self::Objects } else { Self::Arguments }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Objects {
    pub init: Option<Init>,
    /// Nothing is known of the process's messages from this time on.
    pub known_until: u64,
    pub comms: Vec<Comm>,
    /// Each group refers only to earlier groups.
    pub groups: IndexSet<Group, FxBuildHasher>,
    /// The groups that one-sided synchronisation records refer to.
    pub synchronised: IndexSet<LocalGroup, FxBuildHasher>,
    /// The send queues, each with the number of messages sent.
    pub queues: IndexMap<QueueKey, usize, FxBuildHasher>,
    /// The index of the queue that was used last.
    last_queue: usize,
    pub file_names: IndexSet<String>,
    /// When the call that is being replayed began.
    pub(super) now: u64,
    /// If it is set, each collective that gets a number is added.
    pub numbered: Option<Vec<CollectiveId>>,
}

impl Default for Objects {
    fn default() -> Self {
        let own = Comm::new(Origin::Own, Some(Shape { rank: 0, size: 1, peers: 1 }));
        Self {
            init: None,
            known_until: u64::MAX,
            comms: vec![Comm::new(Origin::Unknown, None), Comm::new(Origin::World, None), own],
            groups: IndexSet::default(),
            synchronised: IndexSet::default(),
            queues: IndexMap::default(),
            last_queue: 0,
            file_names: IndexSet::new(),
            now: 0,
            numbered: None,
        }
    }
}

impl Objects {
    /// Counts a send, and returns the queue's index and the message's index in the queue.
    #[inline(always)]
    pub fn count_send(&mut self, queue: QueueKey) -> (usize, usize) {
        if self.queues.get_index(self.last_queue).is_none_or(|(last, _)| *last != queue) {
            self.last_queue = self.queues.get_index_of(&queue).unwrap_or_else(|| self.queues.insert_full(queue, 0).0);
        }
        let sent = &mut self.queues[self.last_queue];
        *sent += 1;
        (self.last_queue, *sent - 1)
    }

    pub fn comm(&self, comm: LocalComm) -> &Comm {
        &self.comms[comm.0]
    }

    pub(super) fn add(&mut self, comm: Comm) -> LocalComm {
        self.comms.push(Comm { created: self.now, ..comm });
        LocalComm(self.comms.len() - 1)
    }

    /// A communicator, window or file with the members of `collective_id`'s communicator.
    pub(super) fn copy(&mut self, collective_id: CollectiveId, purpose: Purpose) -> LocalComm {
        let parent = self.comm(collective_id.0).clone();
        self.add(Comm {
            origin: Origin::Copy(collective_id),
            purpose,
            name: None,
            collectives: 0,
            failures: vec![],
            is_preexisting: false,
            expired_collectives: 0,
            ..parent
        })
    }

    pub(super) fn next_collective(&mut self, comm: LocalComm) -> CollectiveId {
        let count = &mut self.comms[comm.0].collectives;
        *count += 1;
        self.numbered.iter_mut().for_each(|all| all.push((comm, *count - 1)));
        (comm, *count - 1)
    }
}
