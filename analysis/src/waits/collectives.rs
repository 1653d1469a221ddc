//! Waits in collective operations on communicators, windows and files.

use super::wait::{Found, Kind};
use crate::trace::{Collective, NONE, Role, Scope, Visit};
use rtrace_otf2::CollectiveOp as Op;
use rustc_hash::FxHashMap;

/// Chooses members by their part in the operation.
type Filter = fn(&Collective) -> bool;

/// One process's part in a collective operation.
#[derive(Clone, Copy)]
struct Member<'a> {
    location: u32,
    call: &'a Collective,
    arrival: i64,
}

impl Member<'_> {
    fn posted(&self) -> Visit {
        Visit { location: self.location, state: self.call.posted }
    }

    fn completed(&self) -> Visit {
        Visit { location: self.location, state: self.call.completed }
    }
}

/// The members of a scope make its collective calls in the same order, so their nth calls belong together. Returns a
/// warning if they do not.
pub fn find(found: &mut Found<'_>) -> Option<String> {
    let trace = found.trace;
    let mut scopes = FxHashMap::<Scope, FxHashMap<u32, Vec<Member<'_>>>>::default();
    for (location, timeline) in trace.all() {
        for call in &timeline.collectives {
            let member = Member { location, call, arrival: timeline.states[call.posted as usize].start };
            scopes.entry(call.scope).or_default().entry(trace.process(location)).or_default().push(member);
        }
    }
    let mut members_agree = true;
    for (scope, by_process) in scopes {
        let (mut calls, first_group) = in_rank_order(found, scope, by_process);
        calls.iter_mut().for_each(|calls| calls.sort_by_key(|member| (member.arrival, member.call.posted)));
        let mut members: Vec<Member<'_>> = vec![];
        for nth in 0..calls.iter().map(Vec::len).max().unwrap_or(0) {
            members.clear();
            members.extend(calls.iter().filter_map(|calls| calls.get(nth)));
            let differs = |member: &Member<'_>| member.call.operation != members[0].call.operation;
            if members.len() < calls.len() || members.iter().any(differs) {
                members_agree = false;
                break;
            }
            in_operation(found, &mut members, first_group);
        }
    }
    in_finalize(found);
    (!members_agree)
        .then(|| "a communicator's members differ in their collectives, so the later ones have no wait states".into())
}

/// A scan depends on the order of the ranks. The members of windows and files are in no particular order.
/// Also returns the size of the first group, which has all members unless the communicator is an intercommunicator.
fn in_rank_order<T>(found: &Found<'_>, scope: Scope, mut by_process: FxHashMap<u32, T>) -> (Vec<T>, usize) {
    let ranks = match scope {
        Scope::Comm(comm) | Scope::NonBlocking(comm) => found.trace.definitions.peers(comm, NONE),
        Scope::Window(_) | Scope::File(..) => None,
    };
    let mut all: Vec<T> = ranks.into_iter().flatten().filter_map(|process| by_process.remove(process)).collect();
    let first_group = all.len();
    all.extend(by_process.into_values());
    (all, first_group)
}

/// `members` are in the order of their ranks.
fn in_operation(found: &mut Found<'_>, members: &mut [Member<'_>], first_group: usize) {
    let Collective { scope, operation, .. } = *members[0].call;
    let any: Filter = |_| true;
    let (root, non_root): (Filter, Filter) = (|call| call.is_root, |call| !call.is_root);
    match (scope, operation) {
        (Scope::File(..), _) => wait_for_last_in_time(found, Kind::File, members),
        (Scope::Window(_), Op::BARRIER) => wait_for_last_in_time(found, Kind::Fence, members),
        (Scope::Window(_), _) | (_, Op::CREATE) => wait_for_last_in_time(found, Kind::Creation, members),
        // A rank depends only on its neighbours, which the archive does not name.
        _ if found.trace.role(members[0].posted()) == Role::NeighbourCollective => {
            wait_for_last_in_time(found, Kind::Neighbours, members);
        }
        (_, Op::BARRIER) => wait_for_last(found, Kind::Barrier, members.split_at(first_group), any, any),
        (_, Op::ALLGATHER | Op::ALLGATHERV | Op::ALLTOALL | Op::ALLTOALLV | Op::ALLTOALLW)
        | (_, Op::ALLREDUCE | Op::REDUCE_SCATTER | Op::REDUCE_SCATTER_BLOCK) => {
            wait_for_last(found, Kind::AllToAll, members.split_at(first_group), any, any);
        }
        (_, Op::BCAST | Op::SCATTER | Op::SCATTERV) => {
            wait_for_last(found, Kind::LateBroadcast, members.split_at(first_group), non_root, root)
        }
        (_, Op::REDUCE | Op::GATHER | Op::GATHERV) => {
            wait_for_last(found, Kind::EarlyReduce, members.split_at(first_group), root, non_root)
        }
        (_, Op::SCAN | Op::EXSCAN) => in_scan(found, members),
        _ => {}
    }
}

/// A member that `waits` cannot return before the last one that `is_awaited` has arrived. On an intercommunicator,
/// which has a second group, each group waits only for the other.
fn wait_for_last(
    found: &mut Found<'_>,
    kind: Kind,
    (first, second): (&[Member<'_>], &[Member<'_>]),
    waits: Filter,
    is_awaited: Filter,
) {
    let pairs = if second.is_empty() { &[(first, first)][..] } else { &[(first, second), (second, first)] };
    for &(waiters, awaited) in pairs {
        let awaited = awaited.iter().filter(|member| is_awaited(member.call));
        let Some(last) = awaited.max_by_key(|member| (member.arrival, member.posted())) else { continue };
        for member in waiters.iter().filter(|member| waits(member.call)) {
            found.add(kind, member.completed(), last.posted());
        }
        if matches!(kind, Kind::Barrier | Kind::AllToAll) && last.call.posted == last.call.completed {
            found.synchronise(first.iter().chain(second).map(Member::posted), last.arrival);
        }
    }
}

/// For an operation in which a member need not wait for all others. It is taken to have waited for the last one that
/// arrived before it returned.
fn wait_for_last_in_time(found: &mut Found<'_>, kind: Kind, members: &mut [Member<'_>]) {
    members.sort_by_key(|member| (member.arrival, member.posted()));
    for member in members.iter().filter(|member| member.call.completed != NONE) {
        let returned = found.trace.state(member.completed()).end;
        if let Some(last) = members[..members.partition_point(|other| other.arrival < returned)].last() {
            found.add(kind, member.completed(), last.posted());
        }
    }
    if let Some(last) = members.last() {
        found.synchronise(members.iter().map(Member::posted), last.arrival);
    }
}

/// Each rank needs the values of all lower ranks.
fn in_scan(found: &mut Found<'_>, members: &[Member<'_>]) {
    let mut last = members[0];
    for &member in &members[1..] {
        found.add(Kind::EarlyScan, member.completed(), last.posted());
        last = if member.arrival > last.arrival { member } else { last };
    }
}

fn in_finalize(found: &mut Found<'_>) {
    let trace = found.trace;
    let finishers =
        trace.all().filter_map(|(location, timeline)| Some(Visit { location, state: trace.finalize_of(timeline)? }));
    let finishers: Vec<_> = finishers.collect();
    if let Some(&last) = finishers.iter().max_by_key(|&&visit| trace.state(visit).start) {
        for &visit in finishers.iter().filter(|&&visit| trace.state(visit).end >= trace.state(last).start) {
            found.add(Kind::Finalize, visit, last);
        }
    }
}
