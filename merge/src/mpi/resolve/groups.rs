//! Computes the members of groups, by the rules of the MPI standard.

use super::{comms::Members, resolver::Resolver};
use crate::{
    mpi::replay::{Group, LocalGroup},
    mpi::worlds::Member,
    tree::ProcessIndex,
};
use rustc_hash::FxHashSet;

/// The members in the ranges. `None` if a range goes beyond the group, which cannot happen in a successful call.
fn pick(members: &Members, ranges: &[[i32; 3]]) -> Option<Vec<Member>> {
    let ranks = |&[first, last, stride]: &[i32; 3]| {
        let [first, last, stride] = [first, last, stride].map(i64::from);
        let steps = (last - first + stride).checked_div(stride).unwrap_or(0);
        (0..steps).map(move |step| first + step * stride)
    };
    ranges
        .iter()
        .flat_map(ranks)
        .take(members.len())
        .map(|rank| members.get(usize::try_from(rank).ok()?).copied())
        .collect()
}

fn filter(members: &[Member], others: &[Member], shared: bool) -> Vec<Member> {
    let others: FxHashSet<_> = others.iter().collect();
    members.iter().copied().filter(|member| others.contains(member) == shared).collect()
}

impl Resolver<'_> {
    /// Evaluates those of the process's groups whose communicators are resolved.
    pub(super) fn evaluate_groups(&mut self, process: ProcessIndex) {
        for (at, group) in self.surveys[process.0].objects.groups.iter().enumerate() {
            let key = (process, LocalGroup(at));
            if !self.comms.groups.contains_key(&key)
                && let Some(members) = self.evaluate(process, group)
            {
                self.comms.groups.insert(key, members);
            }
        }
    }

    fn evaluate(&self, process: ProcessIndex, group: &Group) -> Option<Members> {
        let of = |group: &LocalGroup| self.comms.group(process, *group);
        let membership = |comm| {
            self.comms.membership((process, comm)).map(|membership| (self.comms.get(membership.comm), membership.side))
        };
        Some(match group {
            Group::Unknown => return None,
            Group::Local(comm) => membership(*comm).map(|(comm, side)| comm.sides[side].clone())?,
            Group::Remote(comm) => membership(*comm).map(|(comm, side)| comm.peers(side).clone())?,
            Group::Include(group, ranges) => pick(of(group)?, ranges)?.into(),
            Group::Exclude(group, ranges) => filter(of(group)?, &pick(of(group)?, ranges)?, false).into(),
            Group::Union(first, second) => [of(first)?, &filter(of(second)?, of(first)?, false)[..]].concat().into(),
            Group::Intersection(first, second) => filter(of(first)?, of(second)?, true).into(),
            Group::Difference(first, second) => filter(of(first)?, of(second)?, false).into(),
        })
    }
}
