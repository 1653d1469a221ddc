//! Waits in collective operations on communicators, windows and files.

use super::wait::{Found, Kind, Site};
use crate::{
    survey::{Members, Plan},
    trace::{Call, Collective, Operation, Role, Scope, Trace},
};
use rayon::prelude::*;
use rtrace_otf2::CollectiveOp as Op;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// Chooses members by their part in the operation.
type Filter = fn(&Collective) -> bool;

/// The members of a scope make its collective calls in the same order, so their nth calls belong together.
#[derive(Default)]
pub struct Collectives {
    scopes: BTreeMap<Scope, Queues>,
    /// Some scope's members have made different calls.
    pub differ: bool,
}

/// The calls of a scope that not all members have made yet.
struct Queues {
    /// In the order of `Members::processes`. The flag says that the call has got its wait ahead of the others.
    calls: Vec<VecDeque<(Operation<Collective>, bool)>>,
    places: FxHashMap<u32, usize>,
    new: Vec<Operation<Collective>>,
    /// The number of operations that are still to be matched.
    remaining: u64,
    differ: bool,
}

/// One process's part in a collective operation.
#[derive(Clone, Copy)]
struct Member<'a> {
    call: &'a Operation<Collective>,
    /// Its wait is to be found now.
    is_due: bool,
}

impl Member<'_> {
    fn arrival(&self) -> (i64, u32) {
        (self.call.posted.start, self.call.location)
    }
}

impl Collectives {
    /// Takes the calls that were posted before `time`.
    pub fn add(&mut self, trace: &Trace, plan: &Plan, lists: Vec<Vec<Operation<Collective>>>, time: i64) -> Vec<Found> {
        for list in lists {
            let Some((&scope, members)) = list.first().and_then(|call| plan.scopes.get_key_value(&call.what.scope))
            else {
                continue;
            };
            self.scopes.entry(scope).or_insert_with(|| Queues::new(members)).new.extend(list);
        }
        let active =
            self.scopes.par_iter_mut().filter(|(_, queues)| !queues.new.is_empty() || !queues.calls.is_empty());
        let found = active.map(|(scope, queues)| queues.advance(trace, &plan.scopes[scope], time)).collect();
        self.differ |= self.scopes.values().any(|queues| queues.differ);
        self.scopes.retain(|scope, queues| queues.remaining > 0 || queues.differ || plan.scopes[scope].has_surplus);
        found
    }
}

impl Queues {
    fn new(Members { processes, calls, .. }: &Members) -> Self {
        let places = processes.iter().copied().zip(0..).collect();
        Self { calls: vec![VecDeque::new(); processes.len()], places, new: vec![], remaining: *calls, differ: false }
    }

    fn advance(&mut self, trace: &Trace, all: &Members, time: i64) -> Found {
        let (mut found, mut new) = (Found::default(), std::mem::take(&mut self.new));
        if new.windows(2).any(|pair| pair[0].location != pair[1].location && trace.thread(pair[1].location) > 0) {
            new.sort_by_key(|call| (trace.process(call.location), call.posted.start));
        }
        for call in new {
            let queue = self.places.get(&trace.process(call.location)).and_then(|&place| self.calls.get_mut(place));
            queue
                .filter(|queue| (queue.len() as u64) < self.remaining)
                .into_iter()
                .for_each(|it| it.push_back((call.clone(), false)));
        }
        let lengths = || self.calls.iter().map(VecDeque::len);
        let (whole, begun, mut members) = (lengths().min().unwrap_or(0), lengths().max().unwrap_or(0), vec![]);
        let mut early = vec![];
        for nth in 0..begun {
            let is_due =
                |(call, has_wait): &(Operation<_>, bool)| !has_wait && (nth < whole || call.completed.end < time);
            members.clear();
            members.extend(
                self.calls
                    .iter()
                    .filter_map(|queue| queue.get(nth))
                    .map(|it| Member { call: &it.0, is_due: is_due(it) }),
            );
            if members.iter().any(|member| member.call.what.operation != members[0].call.what.operation) {
                (self.differ, self.remaining) = (true, 0);
                break;
            } else if nth < whole {
                in_operation(&mut found, trace, &mut members, all.first_group, true);
            } else if members.iter().any(|member| member.is_due) && all.first_group.is_multiple_of(all.processes.len())
            {
                let leading = self.calls.iter().take_while(|queue| queue.len() > nth).count();
                members.truncate(decided_members(trace, &members, leading));
                early.extend(members.iter().filter(|it| it.is_due).map(|it| (trace.process(it.call.location), nth)));
                let count = members.len();
                in_operation(&mut found, trace, &mut members, count, false);
            }
        }
        early.into_iter().for_each(|(process, nth)| self.calls[self.places[&process]][nth].1 = true);
        self.calls.iter_mut().for_each(|queue| _ = queue.drain(..whole));
        self.remaining = self.remaining.saturating_sub(whole as u64);
        if self.remaining == 0 {
            (self.calls, self.places) = Default::default();
        }
        found
    }
}

enum Rule {
    /// A member that the first filter chooses cannot return before the last one that the second chooses has arrived.
    Last(Filter, Filter),
    /// A member need not wait for all others. It is taken to have waited for the last one that arrived before it
    /// returned.
    LastInTime,
    /// Each rank needs the values of all lower ranks.
    Lower,
}

fn rule(trace: &Trace, call: &Operation<Collective>) -> Option<(Kind, Rule)> {
    let (any, root, non_root): (Filter, Filter, Filter) = (|_| true, |call| call.is_root, |call| !call.is_root);
    Some(match (call.what.scope, call.what.operation) {
        (Scope::File(..), _) => (Kind::File, Rule::LastInTime),
        (Scope::Window(_), Op::BARRIER) => (Kind::Fence, Rule::LastInTime),
        (Scope::Window(_), _) | (_, Op::CREATE) => (Kind::Creation, Rule::LastInTime),
        // A rank depends only on its neighbours, which the archive does not name.
        _ if trace.role(call.posted.path) == Role::NeighbourCollective => (Kind::Neighbours, Rule::LastInTime),
        (_, Op::BARRIER) => (Kind::Barrier, Rule::Last(any, any)),
        (_, Op::ALLGATHER | Op::ALLGATHERV | Op::ALLTOALL | Op::ALLTOALLV | Op::ALLTOALLW)
        | (_, Op::ALLREDUCE | Op::REDUCE_SCATTER | Op::REDUCE_SCATTER_BLOCK) => (Kind::AllToAll, Rule::Last(any, any)),
        (_, Op::BCAST | Op::SCATTER | Op::SCATTERV) => (Kind::LateBroadcast, Rule::Last(non_root, root)),
        (_, Op::REDUCE | Op::GATHER | Op::GATHERV) => (Kind::EarlyReduce, Rule::Last(root, non_root)),
        (_, Op::SCAN | Op::EXSCAN) => (Kind::EarlyScan, Rule::Lower),
        _ => return None,
    })
}

/// How many of the members that have arrived depend on none of the others. Their waits must not be put off, or the
/// critical path would have passed them. `leading` of them are the first ranks.
fn decided_members(trace: &Trace, arrived: &[Member<'_>], leading: usize) -> usize {
    match rule(trace, arrived[0].call) {
        Some((Kind::LateBroadcast, _)) if arrived.iter().any(|member| member.call.what.is_root) => arrived.len(),
        Some((_, Rule::LastInTime)) => arrived.len(),
        Some((_, Rule::Lower)) => leading,
        _ => 0,
    }
}

/// `members` are in the order of their ranks. `is_whole` says that none is missing.
fn in_operation(found: &mut Found, trace: &Trace, members: &mut [Member<'_>], first_group: usize, is_whole: bool) {
    let Some((kind, rule)) = members.first().and_then(|first| rule(trace, first.call)) else { return };
    let mut add = |waiter: &Member<'_>, late: &Member<'_>| {
        if waiter.is_due {
            found.add(kind, Site::completing(waiter.call), Site::posting(late.call));
        }
    };
    let mut synchronised = vec![];
    match rule {
        // On an intercommunicator, which has a second group, each group waits only for the other.
        Rule::Last(waits, is_awaited) => {
            let (first, second) = members.split_at(first_group);
            let pairs = if second.is_empty() { &[(first, first)][..] } else { &[(first, second), (second, first)] };
            for &(waiters, awaited) in pairs {
                let awaited = awaited.iter().filter(|member| is_awaited(&member.call.what));
                let Some(last) = awaited.max_by_key(|member| member.arrival()) else { continue };
                waiters.iter().filter(|member| waits(&member.call.what)).for_each(|member| add(member, last));
                if matches!(kind, Kind::Barrier | Kind::AllToAll) && last.call.posted.is(&last.call.completed) {
                    synchronised.push(last.arrival().0);
                }
            }
        }
        Rule::LastInTime => {
            members.sort_by_key(Member::arrival);
            for member in &*members {
                let arrived = members.partition_point(|other| other.arrival().0 < member.call.completed.end);
                members[..arrived].last().into_iter().for_each(|last| add(member, last));
            }
            synchronised.extend(members.last().map(|last| last.arrival().0));
        }
        Rule::Lower => {
            let mut last = &members[0];
            for member in &members[1..] {
                add(member, last);
                last = if member.arrival().0 > last.arrival().0 { member } else { last };
            }
        }
    }
    for time in synchronised.into_iter().filter(|_| is_whole) {
        found.synchronise(members.iter().map(|member| Site::posting(member.call)), time);
    }
}

pub fn in_finalize(plan: &Plan) -> Found {
    let calls: Vec<_> = plan.finalize.iter().map(|&(location, visit)| (location, Call::from(visit))).collect();
    let (sites, mut found) =
        (calls.iter().map(|(location, call)| Site { location: *location, call }), Found::default());
    if let Some(last) = sites.clone().max_by_key(|site| site.call.start) {
        sites.filter(|site| site.call.end >= last.call.start).for_each(|site| found.add(Kind::Finalize, site, last));
    }
    found
}
