//! Works out which of the processes' communicators are the same, and who their members are.
//!
//! A communicator follows from its parent and from the call that made it, and each member's rank is the one that its
//! library reported. Whatever does not add up stays unresolved, and gives no records.

mod agreement;
mod bridges;
mod groups;
mod parts;

use crate::{
    Source,
    hosts::Host,
    replay::{Comm, LocalComm, LocalGroup, Neighbours, Origin, Purpose},
    survey::Survey,
    tree::{ProcessIndex, Tree},
    worlds::{Member, Worlds},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// In rank order.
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

pub struct SharedComm {
    pub kind: Kind,
    pub purpose: Purpose,
    /// The second is empty, except in an intercommunicator.
    pub sides: [Members; 2],
    /// It comes earlier in the list.
    pub parent: Option<CommIndex>,
    /// As the first member that gave it one has it.
    pub name: Option<String>,
    /// As one of its members knows it.
    pub witness: Local,
    /// The collectives that all members saw: the first so many, except the spoiled ones.
    collectives: u64,
    spoiled: FxHashSet<u64>,
    /// Until this time all sends of all members are known.
    pub horizon: u64,
}

impl SharedComm {
    pub fn is_inter(&self) -> bool {
        !self.sides[1].is_empty()
    }

    /// Those whom the ranks in a member's calls name.
    pub fn peers(&self, side: usize) -> &Members {
        &self.sides[if self.is_inter() { 1 - side } else { side }]
    }

    pub fn all_saw(&self, collective: u64) -> bool {
        collective < self.collectives && !self.spoiled.contains(&collective)
    }
}

/// One process's communicator.
pub type Local = (ProcessIndex, LocalComm);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seat {
    pub comm: CommIndex,
    pub side: usize,
}

#[derive(Default)]
pub struct Comms {
    pub all: Vec<SharedComm>,
    seats: FxHashMap<Local, Seat>,
    groups: FxHashMap<(ProcessIndex, LocalGroup), Members>,
    neighbours: FxHashMap<ProcessIndex, FxHashMap<LocalComm, Neighbours>>,
    no_neighbours: FxHashMap<LocalComm, Neighbours>,
}

impl Comms {
    pub fn seat(&self, local: Local) -> Option<Seat> {
        self.seats.get(&local).copied()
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

/// Names a communicator that each member can work out by itself.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    World(usize),
    Own(Member),
    Copy(CommIndex, u64),
    /// The number tells apart those that are made from the same groups.
    Groups(Option<CommIndex>, [Members; 2], u32),
}

struct Resolver<'a> {
    hosts: &'a [Host],
    tree: &'a Tree,
    surveys: &'a [Survey],
    worlds: &'a Worlds,
    comms: Comms,
    by_key: FxHashMap<Key, CommIndex>,
    made_from_groups: FxHashMap<(ProcessIndex, Key), u32>,
    /// The worlds whose parents have been found.
    spawned: FxHashSet<usize>,
}

pub fn resolve(Source { hosts, tree, .. }: &Source<'_>, surveys: &[Survey], worlds: &Worlds) -> Comms {
    let (by_key, made_from_groups, spawned) = Default::default();
    let mut resolver =
        Resolver { hosts, tree, surveys, worlds, comms: Comms::default(), by_key, made_from_groups, spawned };
    let ranks: Vec<ProcessIndex> = worlds.members().filter_map(|member| worlds.process(member)).collect();
    let all_of =
        |&process: &ProcessIndex| (1..surveys[process.0].objects.comms.len()).map(move |at| (process, LocalComm(at)));
    let mut pending: Vec<Local> = ranks.iter().flat_map(all_of).collect();
    loop {
        let before = pending.len();
        ranks.iter().for_each(|&process| resolver.evaluate_groups(process));
        pending.retain(|&local| resolver.resolve_alone(local).is_none());
        ranks.iter().for_each(|&process| resolver.evaluate_groups(process));
        resolver.resolve_parts(&pending);
        resolver.resolve_bridges(&pending);
        pending.retain(|local| !resolver.comms.seats.contains_key(local));
        if pending.len() == before {
            return resolver.agree();
        }
    }
}

impl<'a> Resolver<'a> {
    fn local(&self, (process, comm): Local) -> &'a Comm {
        self.surveys[process.0].objects.comm(comm)
    }

    fn add(&mut self, kind: Kind, sides: [Members; 2], parent: Option<CommIndex>, witness: Local) -> CommIndex {
        let (purpose, spoiled) = (self.local(witness).purpose, FxHashSet::default());
        self.comms.all.push(SharedComm {
            kind,
            purpose,
            sides,
            parent,
            name: None,
            witness,
            collectives: 0,
            spoiled,
            horizon: 0,
        });
        CommIndex(self.comms.all.len() - 1)
    }

    /// Seats a process if its library agrees about its rank and the sizes.
    fn seat(&mut self, local: Local, seat: Seat) -> Option<()> {
        let (shared, member) = (self.comms.get(seat.comm), self.worlds.member(local.0)?);
        let (own, shape) = (&shared.sides[seat.side], self.local(local).shape?);
        let agrees = own.get(shape.rank as usize) == Some(&member)
            && [own.len(), shared.peers(seat.side).len()] == [shape.size as usize, shape.peers as usize];
        agrees.then(|| _ = self.comms.seats.insert(local, seat))
    }

    fn resolve_alone(&mut self, local @ (process, _): Local) -> Option<()> {
        let (member, none) = (self.worlds.member(process)?, Members::default());
        let (key, side) = match self.local(local).origin {
            Origin::World => (Key::World(self.worlds.place(member).0), 0),
            Origin::Own => (Key::Own(member), 0),
            Origin::Copy((parent, number)) => {
                let seat = self.comms.seat((process, parent))?;
                (Key::Copy(seat.comm, number), seat.side)
            }
            Origin::Groups { parent, local, remote } => {
                let parent =
                    parent.map_or(Some(None), |parent| Some(Some(self.comms.seat((process, parent))?.comm)))?;
                let remote = remote.map_or(Some(&none), |remote| self.comms.group(process, remote))?.clone();
                let mut sides = [self.comms.group(process, local)?.clone(), remote];
                let side = usize::from(!sides[1].is_empty() && sides[1] < sides[0]);
                sides.swap(0, side);
                let nth = self.made_from_groups.entry((process, Key::Groups(parent, sides.clone(), 0))).or_default();
                *nth += 1;
                (Key::Groups(parent, sides, *nth), side)
            }
            _ => return None,
        };
        let comm = self.by_key.get(&key).copied().unwrap_or_else(|| {
            let (kind, sides, parent) = match key.clone() {
                Key::World(world) => {
                    (Kind::World(world), [self.worlds.worlds[world].clone().map(Member).collect(), none], None)
                }
                Key::Own(member) => (Kind::Own, [Arc::from([member]), none], None),
                Key::Copy(parent, _) => (Kind::Derived, self.comms.get(parent).sides.clone(), Some(parent)),
                Key::Groups(parent, sides, _) => (Kind::Derived, sides, parent),
            };
            let comm = self.add(kind, sides, parent, local);
            *self.by_key.entry(key).or_insert(comm)
        });
        // One that its library contradicts is not tried again.
        self.seat(local, Seat { comm, side }).or(Some(()))
    }
}
