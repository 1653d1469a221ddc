//! Evaluates groups, by the standard's rules.

use super::{Members, Resolver};
use crate::{
    replay::{Group, LocalGroup},
    tree::ProcessIndex,
    worlds::Member,
};
use rustc_hash::FxHashSet;

/// `None` if a range leaves the group, as it cannot in a call that succeeded.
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
    /// As many as can be with the communicators that are resolved so far.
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
        let seat = |comm| self.comms.seat((process, comm)).map(|seat| (self.comms.get(seat.comm), seat.side));
        Some(match group {
            Group::Unknown => return None,
            Group::Local(comm) => seat(*comm).map(|(comm, side)| comm.sides[side].clone())?,
            Group::Remote(comm) => seat(*comm).map(|(comm, side)| comm.peers(side).clone())?,
            Group::Include(group, ranges) => pick(of(group)?, ranges)?.into(),
            Group::Exclude(group, ranges) => filter(of(group)?, &pick(of(group)?, ranges)?, false).into(),
            Group::Union(first, second) => [of(first)?, &filter(of(second)?, of(first)?, false)[..]].concat().into(),
            Group::Intersection(first, second) => filter(of(first)?, of(second)?, true).into(),
            Group::Difference(first, second) => filter(of(first)?, of(second)?, false).into(),
        })
    }
}
