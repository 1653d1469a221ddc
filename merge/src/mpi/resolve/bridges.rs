//! Resolves intercommunicators whose two groups each made a call of their own: created, connected or spawned ones.

use super::{
    comms::{CommIndex, Kind, Local, Members, Membership},
    resolver::Resolver,
};
use crate::{
    mpi::replay::{LocalComm, Origin},
    mpi::worlds::Member,
    tree::ProcessIndex,
};
use indexmap::IndexMap;
use rtrace_probes::calls::Derivation;

/// One of the two groups of an intercommunicator, before it is paired with the other.
struct Half {
    derivation: Derivation,
    members: Members,
    locals: Vec<Local>,
    /// The call's first entry and last exit, as dates. For a spawned world: the creation times of its processes.
    during: (u64, u64),
    /// As in `Comm::leaders`.
    leaders: [u64; 2],
    peers: Option<u32>,
    /// For `MPI_Intercomm_create`: the peer communicator, both leaders in order, the tag, and the count of such calls.
    rendezvous: Option<(CommIndex, [Member; 2], i32, u32)>,
    world: Option<usize>,
}

impl Half {
    fn new(derivation: Derivation, members: Members, leaders: [u64; 2]) -> Self {
        Self {
            derivation,
            members,
            locals: vec![],
            during: (u64::MAX, 0),
            leaders,
            peers: None,
            rendezvous: None,
            world: None,
        }
    }

    fn include(&mut self, (start, end): (u64, u64)) {
        self.during = (self.during.0.min(start), self.during.1.max(end));
    }

    fn expects(&self, other: &Self) -> bool {
        self.peers.is_none_or(|peers| peers as usize == other.members.len())
            && (self.leaders[1] == 0 || self.leaders[1] == other.leaders[0])
    }

    fn fits(&self, other: &Self) -> bool {
        use Derivation::*;
        let overlaps = self.during.0 <= other.during.1 && other.during.0 <= self.during.1;
        let met = match (self.derivation, other.derivation) {
            (Intercomm, Intercomm) => self.rendezvous.is_some() && self.rendezvous == other.rendezvous,
            (Accept, Connect) | (Connect, Accept) | (Join, Join) | (Spawn, Parent) | (Parent, Spawn) => overlaps,
            _ => false,
        };
        met && self.members != other.members && self.expects(other) && other.expects(self)
    }
}

impl Resolver<'_> {
    /// Pairs each half for which exactly one other half fits. That may leave a single choice for another half.
    pub(super) fn resolve_bridges(&mut self, pending: &[Local]) {
        let mut halves = self.calling_halves(pending);
        if halves.iter().any(|half| half.derivation == Derivation::Spawn) {
            halves.extend(self.spawned_halves(pending));
        }
        let only_fit = |halves: &[Half], at: usize| {
            let mut fitting = (0..halves.len()).filter(|&other| halves[at].fits(&halves[other]));
            // A world that fits may have been spawned by another call, so only the spawning side chooses.
            fitting.next().filter(|_| fitting.next().is_none() && halves[at].world.is_none()).map(|other| (at, other))
        };
        while let Some((one, other)) = (0..halves.len()).find_map(|at| only_fit(&halves, at)) {
            let second = halves.remove(one.max(other));
            let first = halves.remove(one.min(other));
            self.spawned.extend(second.world);
            let comm = self.add(Kind::Derived, [first.members, second.members], None, first.locals[0]);
            for (side, locals) in [first.locals, second.locals].into_iter().enumerate() {
                locals.into_iter().for_each(|local| _ = self.admit(local, Membership { comm, side }));
            }
        }
    }

    fn dates(&self, process: ProcessIndex, (start, end): (u64, u64)) -> (u64, u64) {
        let wall = &self.hosts[self.tree.process(process).host].wall;
        (wall.global(start), wall.global(end))
    }

    fn calling_halves(&self, pending: &[Local]) -> Vec<Half> {
        let mut halves = IndexMap::new();
        for &local @ (process, _) in pending {
            let comm = self.local(local);
            let Origin::Bridge { collective_id: (parent, number), derivation, rendezvous, during } = comm.origin else {
                continue;
            };
            let Some(membership) = self.comms.membership((process, parent)) else { continue };
            let members = &self.comms.get(membership.comm).sides[membership.side];
            let half = halves
                .entry((membership, number))
                .or_insert_with(|| Half::new(derivation, members.clone(), comm.leaders));
            half.locals.push(local);
            half.include(self.dates(process, during));
            half.peers = comm.shape.map(|shape| shape.peers);
            half.rendezvous = half.rendezvous.or_else(|| {
                let (rendezvous, membership) = (rendezvous?, self.comms.membership((process, rendezvous?.comm))?);
                let peer = *self.comms.get(membership.comm).peers(membership.side).get(rendezvous.peer as usize)?;
                let own = self.worlds.member(process)?;
                Some((membership.comm, [own.min(peer), own.max(peer)], rendezvous.tag, rendezvous.nth))
            });
        }
        halves.into_values().collect()
    }

    /// A spawned world is one side of an intercommunicator, whether or not it calls `MPI_Comm_get_parent`.
    fn spawned_halves(&self, pending: &[Local]) -> Vec<Half> {
        let mut halves = IndexMap::new();
        for member in self.worlds.members() {
            let (world, _) = self.worlds.place(member);
            let Some(process) = self.worlds.process(member).filter(|_| !self.spawned.contains(&world)) else {
                continue;
            };
            let half = halves.entry(world).or_insert_with(|| {
                let members = self.worlds.worlds[world].clone().map(Member).collect();
                let leaders = [self.local((process, LocalComm::WORLD)).leaders[0], 0];
                Half { world: Some(world), ..Half::new(Derivation::Parent, members, leaders) }
            });
            half.include(self.dates(process, (self.tree.process(process).created, self.tree.process(process).created)));
        }
        for &local in pending.iter().filter(|&&local| matches!(self.local(local).origin, Origin::Parent)) {
            let world = self.worlds.member(local.0).map(|member| self.worlds.place(member).0);
            if let Some(half) = world.and_then(|world| halves.get_mut(&world)) {
                half.locals.push(local);
                (half.leaders, half.peers) =
                    (self.local(local).leaders, self.local(local).shape.map(|shape| shape.peers));
            }
        }
        halves.into_values().collect()
    }
}
