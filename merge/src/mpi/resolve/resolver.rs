//! The state of the resolution, and the communicators that each member can derive by itself.

use super::comms::{CommIndex, Comms, Kind, Local, Members, Membership, SharedComm};
use crate::{
    hosts::Host,
    mpi::{
        replay::{Comm, Origin},
        survey::Survey,
        worlds::{Member, Worlds},
    },
    tree::{ProcessIndex, Tree},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Identifies a communicator that each member can derive without the others.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    World(usize),
    Own(Member),
    Copy(CommIndex, u64),
    /// The number tells apart communicators that are made from the same groups.
    Groups(Option<CommIndex>, [Members; 2], u32),
}

pub struct Resolver<'a> {
    pub hosts: &'a [Host],
    pub tree: &'a Tree,
    pub surveys: &'a [Survey],
    pub worlds: &'a Worlds,
    pub comms: Comms,
    by_key: FxHashMap<Key, CommIndex>,
    made_from_groups: FxHashMap<(ProcessIndex, Key), u32>,
    /// The worlds whose parents have been found.
    pub spawned: FxHashSet<usize>,
}

impl<'a> Resolver<'a> {
    pub fn new(hosts: &'a [Host], tree: &'a Tree, surveys: &'a [Survey], worlds: &'a Worlds) -> Self {
        let (comms, by_key, made_from_groups, spawned) = Default::default();
        Self { hosts, tree, surveys, worlds, comms, by_key, made_from_groups, spawned }
    }

    pub fn local(&self, (process, comm): Local) -> &'a Comm {
        self.surveys[process.0].objects.comm(comm)
    }

    pub fn add(
        &mut self,
        kind: Kind,
        sides: [Members; 2],
        parent: Option<CommIndex>,
        representative: Local,
    ) -> CommIndex {
        let (purpose, incomplete) = (self.local(representative).purpose, FxHashSet::default());
        self.comms.all.push(SharedComm {
            kind,
            purpose,
            sides,
            parent,
            name: None,
            representative,
            collectives: 0,
            expired: 0,
            incomplete,
            known_until: 0,
        });
        CommIndex(self.comms.all.len() - 1)
    }

    /// Makes a process a member, if its library reported the same rank and sizes.
    pub fn admit(&mut self, local: Local, membership: Membership) -> Option<()> {
        let (shared, member) = (self.comms.get(membership.comm), self.worlds.member(local.0)?);
        let (own, shape) = (&shared.sides[membership.side], self.local(local).shape?);
        let agrees = own.get(shape.rank as usize) == Some(&member)
            && [own.len(), shared.peers(membership.side).len()] == [shape.size as usize, shape.peers as usize];
        agrees.then(|| _ = self.comms.memberships.insert(local, membership))
    }

    /// Resolves a communicator that needs no other member's calls. Returns `None` if it must wait.
    pub fn resolve_alone(&mut self, local @ (process, _): Local) -> Option<()> {
        let (member, none) = (self.worlds.member(process)?, Members::default());
        let (key, side) = match self.local(local).origin {
            Origin::World => (Key::World(self.worlds.place(member).0), 0),
            Origin::Own => (Key::Own(member), 0),
            Origin::Copy((parent, number)) => {
                let membership = self.comms.membership((process, parent))?;
                (Key::Copy(membership.comm, number), membership.side)
            }
            Origin::Groups { parent, local, remote } => {
                let parent =
                    parent.map_or(Some(None), |parent| Some(Some(self.comms.membership((process, parent))?.comm)))?;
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
        // If the library contradicts the result, another attempt would not help.
        self.admit(local, Membership { comm, side }).or(Some(()))
    }
}
