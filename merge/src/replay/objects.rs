//! The MPI objects of one process, each with the metadata from which its members can be worked out.

use super::{Lane, topology::Topology};
use indexmap::{IndexMap, IndexSet};
use rtrace_probes::calls::Derivation;
use rustc_hash::FxBuildHasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocalComm(pub usize);

impl LocalComm {
    /// Stands for every handle whose creation was not seen.
    pub const UNKNOWN: Self = Self(0);
    pub const WORLD: Self = Self(1);
    pub const SELF: Self = Self(2);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocalGroup(pub usize);

/// As the library reports it. Within one group, `peers` is `size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub rank: u32,
    pub size: u32,
    pub peers: u32,
}

/// A collective call: its communicator, and its place among that communicator's collectives.
pub type Occasion = (LocalComm, u64);

/// What the members of one of the communicators that a call creates have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Colour(i64),
    Group(LocalGroup),
    /// The library chose.
    Unknown,
}

/// What the leader of one side of an `MPI_Intercomm_create` says of the other.
#[derive(Clone, Copy, Debug)]
pub struct Meeting {
    pub comm: LocalComm,
    pub peer: u32,
    pub tag: i32,
    pub nth: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Origin {
    Unknown,
    World,
    Own,
    /// It was there before the recording. The number is the library's, and the same for all members.
    Found(u32),
    Copy(Occasion),
    Part(Occasion, Part),
    Groups {
        parent: Option<LocalComm>,
        local: LocalGroup,
        remote: Option<LocalGroup>,
    },
    /// One side of a new intercommunicator.
    Bridge {
        occasion: Occasion,
        derivation: Derivation,
        meeting: Option<Meeting>,
        during: (u64, u64),
    },
    Parent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug)]
pub struct Comm {
    pub origin: Origin,
    pub purpose: Purpose,
    pub shape: Option<Shape>,
    pub is_inter: bool,
    /// The library's names for rank 0 of the local and the remote group; 0 if it has none.
    pub leaders: [u64; 2],
    pub topology: Topology,
    pub name: Option<String>,
    pub collectives: u64,
    /// The numbers of those that failed, in order.
    pub failures: Vec<u64>,
    /// It was in use before the recording began.
    pub was_found: bool,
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
            was_found: false,
        }
    }
}

/// A group, as the operations that made it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Unknown,
    Local(LocalComm),
    Remote(LocalComm),
    /// First, last and stride of each range of ranks.
    Include(LocalGroup, Vec<[i32; 3]>),
    Exclude(LocalGroup, Vec<[i32; 3]>),
    Union(LocalGroup, LocalGroup),
    Intersection(LocalGroup, LocalGroup),
    Difference(LocalGroup, LocalGroup),
}

#[derive(Clone, Copy, Debug)]
pub struct Init {
    pub rank: u32,
    pub size: u32,
    pub insight: Insight,
}

/// How much the probes can see of the process's library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Insight {
    /// It is unknown, and gives regions alone.
    Names,
    /// Its layouts did not pass their checks.
    Arguments,
    Objects,
}

pub struct Objects {
    pub init: Option<Init>,
    /// Nothing is known of the process's messages from this time on.
    pub horizon: u64,
    pub comms: Vec<Comm>,
    /// Each refers only to those before it.
    pub groups: IndexSet<Group, FxBuildHasher>,
    /// The groups that records name.
    pub synchronised: IndexSet<LocalGroup, FxBuildHasher>,
    /// With the number of messages sent.
    pub lanes: IndexMap<Lane, usize, FxBuildHasher>,
    /// The place of the one that was last used.
    last_lane: usize,
    pub file_names: IndexSet<String>,
}

impl Default for Objects {
    fn default() -> Self {
        let own = Comm::new(Origin::Own, Some(Shape { rank: 0, size: 1, peers: 1 }));
        Self {
            init: None,
            horizon: u64::MAX,
            comms: vec![Comm::new(Origin::Unknown, None), Comm::new(Origin::World, None), own],
            groups: IndexSet::default(),
            synchronised: IndexSet::default(),
            lanes: IndexMap::default(),
            last_lane: 0,
            file_names: IndexSet::new(),
        }
    }
}

impl Objects {
    /// Returns the lane's place, and the message's in it.
    #[inline(always)]
    pub fn count_send(&mut self, lane: Lane) -> (usize, usize) {
        if self.lanes.get_index(self.last_lane).is_none_or(|(last, _)| *last != lane) {
            self.last_lane = self.lanes.get_index_of(&lane).unwrap_or_else(|| self.lanes.insert_full(lane, 0).0);
        }
        let sent = &mut self.lanes[self.last_lane];
        *sent += 1;
        (self.last_lane, *sent - 1)
    }

    pub fn comm(&self, comm: LocalComm) -> &Comm {
        &self.comms[comm.0]
    }

    pub(super) fn add(&mut self, comm: Comm) -> LocalComm {
        self.comms.push(comm);
        LocalComm(self.comms.len() - 1)
    }

    /// A communicator, window or file with the members of `occasion`'s communicator.
    pub(super) fn copy(&mut self, occasion: Occasion, purpose: Purpose) -> LocalComm {
        let parent = self.comm(occasion.0).clone();
        self.add(Comm {
            origin: Origin::Copy(occasion),
            purpose,
            name: None,
            collectives: 0,
            failures: vec![],
            was_found: false,
            ..parent
        })
    }

    pub(super) fn next_collective(&mut self, comm: LocalComm) -> Occasion {
        let count = &mut self.comms[comm.0].collectives;
        *count += 1;
        (comm, *count - 1)
    }
}
