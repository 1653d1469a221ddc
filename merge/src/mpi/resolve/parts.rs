//! Resolves communicators that a collective call derives from a parent: splits, subgroups, topologies and merges.

use super::{
    comms::{CommIndex, Kind, Local, Members, Membership},
    resolver::Resolver,
};
use crate::{
    mpi::replay::{Comm, LocalComm, Origin, Part},
    mpi::worlds::Member,
};
use indexmap::IndexMap;

/// Tells apart the communicators that one call creates.
#[derive(PartialEq, Eq, Hash)]
enum Mark {
    Colour(i64),
    First(Member),
    Leader(u64),
    /// The last resort. If two communicators have the same size, their ranks collide and neither is resolved.
    Size(u32),
}

impl Resolver<'_> {
    pub(super) fn resolve_parts(&mut self, pending: &[Local]) {
        let mut parts: IndexMap<(CommIndex, u64, Mark), [Vec<Local>; 2]> = IndexMap::new();
        for &local in pending {
            let (parent, number, part) = match self.local(local).origin {
                Origin::Part((parent, number), part) => (parent, number, part),
                // The real parent is unknown. The context id takes the place of the creating call's number.
                Origin::Preexisting(context) => (LocalComm::WORLD, u64::MAX - u64::from(context), Part::Unknown),
                _ => continue,
            };
            if let Some((parent, mark)) = self.comms.membership((local.0, parent)).zip(self.mark(local, part)) {
                let (mark, side) = match *self.local(local) {
                    Comm { is_inter: true, is_preexisting: true, leaders: [own, other], .. } => {
                        (Mark::Leader(own.min(other)), usize::from(own > other))
                    }
                    Comm { is_inter, .. } => (mark, if is_inter { parent.side } else { 0 }),
                };
                parts.entry((parent.comm, number, mark)).or_default()[side].push(local);
            }
        }
        for ((parent, ..), sides) in parts {
            let (Some(first), Some(second), Some(&representative)) =
                (self.in_rank_order(&sides[0]), self.in_rank_order(&sides[1]), sides[0].first())
            else {
                continue;
            };
            if self.local(representative).is_inter != second.is_empty() {
                let comm = self.add(
                    Kind::Derived,
                    [first, second],
                    (!self.local(representative).is_preexisting).then_some(parent),
                    representative,
                );
                for (side, locals) in sides.into_iter().enumerate() {
                    locals.into_iter().for_each(|local| _ = self.admit(local, Membership { comm, side }));
                }
            }
        }
    }

    fn mark(&self, local: Local, part: Part) -> Option<Mark> {
        let (comm, member) = (self.local(local), self.worlds.member(local.0)?);
        let group = if let Part::Group(group) = part { self.comms.group(local.0, group) } else { None };
        Some(match (part, group.and_then(|members| members.first()), comm.shape?.size) {
            (Part::Colour(colour), ..) => Mark::Colour(colour),
            _ if comm.leaders[0] != 0 => Mark::Leader(comm.leaders[0]),
            (_, Some(&first), _) => Mark::First(first),
            (_, None, 1) => Mark::First(member),
            (_, None, size) => Mark::Size(size),
        })
    }

    /// Returns the members in rank order, if every rank occurs exactly once.
    fn in_rank_order(&self, locals: &[Local]) -> Option<Members> {
        let mut members = vec![None; locals.len()];
        for &local in locals {
            let shape = self.local(local).shape.filter(|shape| shape.size as usize == locals.len())?;
            members[shape.rank as usize] = self.worlds.member(local.0);
        }
        members.into_iter().collect()
    }
}
