//! Finds wait states: the part of an MPI call that passes before the rank it depends on arrives. The kinds follow
//! Scalasca, and `docs/report.md` defines them.

use crate::{
    messages::Message,
    trace::{NONE, Trace, Visit},
};
use rayon::prelude::*;
use rtrace_otf2::{CollectiveOp as Op, CommRef};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    LateSender,
    LateReceiver,
    Barrier,
    AllToAll,
    LateBroadcast,
    EarlyReduce,
    /// A wait in `MPI_Finalize`. It is not reported, and only leads the critical path to the last rank to arrive.
    Finalize,
}

/// A wait ends when the call that causes it is entered, or at the latest when the waiting call returns.
#[derive(Clone, Copy)]
pub struct Wait {
    pub end: i64,
    pub length: i64,
    /// The waiting call, as an index into its location's states.
    pub state: u32,
    /// The call that was entered late.
    pub cause: Visit,
    pub kind: Kind,
}

/// Waits by location, before `merge_overlapping` has been applied.
type WaitsByLocation = FxHashMap<u32, Vec<Wait>>;

/// Adds a wait if `cause` was entered after `waiter`.
fn add(found: &mut WaitsByLocation, trace: &Trace, kind: Kind, waiter: Visit, cause: Visit) {
    if waiter.state == NONE || cause.state == NONE {
        return;
    }
    let call = trace.state(waiter);
    let arrival = trace.state(cause).start;
    // A send that returned before the receive was posted did not wait for the receive.
    if arrival > call.start && (kind != Kind::LateReceiver || arrival < call.end) {
        let end = arrival.min(call.end);
        found.entry(waiter.location).or_default().push(Wait {
            end,
            length: end - call.start,
            state: waiter.state,
            cause,
            kind,
        });
    }
}

/// Returns the waits of each location, sorted by their ends.
pub fn find(trace: &Trace, messages: &[Vec<Message>], warnings: &mut Vec<String>) -> Vec<Vec<Wait>> {
    let of_messages = |messages: &Vec<Message>| {
        let mut found = WaitsByLocation::default();
        for &Message { send, receive } in messages {
            let sent = trace.send(send);
            let received = trace.receive(receive);
            let [sender, receiver] =
                [send, receive].map(|end_ref| move |state| Visit { location: end_ref.location, state });
            add(&mut found, trace, Kind::LateSender, receiver(received.completed), sender(sent.posted));
            add(&mut found, trace, Kind::LateReceiver, sender(sent.completed), receiver(received.posted));
        }
        found
    };
    let mut all: Vec<Vec<Wait>> = vec![vec![]; trace.timelines.len()];
    let parts: Vec<_> = messages.par_iter().map(of_messages).collect();
    for (location, mut waits) in
        parts.into_iter().chain([in_collectives(trace, warnings), in_finalize(trace)]).flatten()
    {
        let collected = &mut all[location as usize];
        if collected.len() < waits.len() {
            std::mem::swap(collected, &mut waits);
        }
        collected.extend(waits);
    }
    all.par_iter_mut().for_each(merge_overlapping);
    all
}

/// Leaves each call at most one wait of each kind, the longest. If a call waits for both a sender and a receiver, only
/// the time after the sender's arrival counts as a wait for the receiver.
fn merge_overlapping(waits: &mut Vec<Wait>) {
    waits.sort_unstable_by_key(|wait| (wait.state, wait.kind, std::cmp::Reverse(wait.end)));
    waits.dedup_by(|later, kept| {
        if later.state == kept.state && later.kind != kept.kind {
            later.length = later.end - kept.end;
        }
        later.state == kept.state && later.kind == kept.kind || later.length <= 0
    });
    if !waits.is_sorted_by_key(|wait| wait.end) {
        waits.sort_by_key(|wait| wait.end);
    }
}

/// One process's part in a collective operation.
#[derive(Clone, Copy)]
struct Member {
    visit: Visit,
    operation: Op,
    is_root: bool,
}

/// MPI requires the members of a communicator to call its collectives in the same order, so their nth calls belong
/// together.
fn in_collectives(trace: &Trace, warnings: &mut Vec<String>) -> WaitsByLocation {
    let mut found = WaitsByLocation::default();
    let mut comms = FxHashMap::<CommRef, FxHashMap<u32, Vec<Member>>>::default();
    for (location, timeline) in trace.all() {
        for call in &timeline.collectives {
            let member = Member {
                visit: Visit { location, state: call.state },
                operation: call.operation,
                is_root: call.is_root,
            };
            comms.entry(call.comm).or_default().entry(trace.process(location)).or_default().push(member);
        }
    }
    let mut members_agree = true;
    for mut calls in comms.into_values().map(|by_process| by_process.into_values().collect::<Vec<_>>()) {
        calls.iter_mut().for_each(|calls| calls.sort_by_key(|member| trace.state(member.visit).start));
        let mut members = vec![];
        for nth in 0..calls.iter().map(Vec::len).max().unwrap_or(0) {
            members.clear();
            members.extend(calls.iter().filter_map(|calls| calls.get(nth)));
            if members.len() < calls.len()
                || members.iter().any(|member: &Member| member.operation != members[0].operation)
            {
                members_agree = false;
                break;
            }
            in_collective(&mut found, trace, &members);
        }
    }
    warnings.extend(
        (!members_agree).then(|| {
            "a communicator's members differ in their collectives, so the later ones have no wait states".into()
        }),
    );
    found
}

fn in_finalize(trace: &Trace) -> WaitsByLocation {
    let mut found = WaitsByLocation::default();
    let finishers: Vec<_> = trace
        .all()
        .filter_map(|(location, timeline)| Some(Visit { location, state: trace.finalize_of(timeline)? }))
        .collect();
    if let Some(&last) = finishers.iter().max_by_key(|&&visit| trace.state(visit).start) {
        let end = trace.state(last).start;
        finishers
            .iter()
            .filter(|&&visit| trace.state(visit).end >= end)
            .for_each(|&visit| add(&mut found, trace, Kind::Finalize, visit, last));
    }
    found
}

/// Returns `None` if this operation has no wait state.
fn in_collective(found: &mut WaitsByLocation, trace: &Trace, members: &[Member]) -> Option<()> {
    let last_of = |is_candidate: fn(&Member) -> bool| {
        members
            .iter()
            .filter(|member| is_candidate(member))
            .map(|member| member.visit)
            .max_by_key(|&visit| (trace.state(visit).start, visit))
    };
    let (kind, cause, waits): (_, _, fn(&Member) -> bool) = match members[0].operation {
        // In a neighbourhood collective a rank depends only on its neighbours, which the archive does not name. The
        // pattern matches both `MPI_Neighbor_*` and `mpi_neighbor_*`.
        _ if trace.region(trace.state(members[0].visit).path).name.contains("eighbor") => return None,
        Op::BARRIER => (Kind::Barrier, last_of(|_| true)?, |_| true),
        Op::ALLGATHER
        | Op::ALLGATHERV
        | Op::ALLTOALL
        | Op::ALLTOALLV
        | Op::ALLTOALLW
        | Op::ALLREDUCE
        | Op::REDUCE_SCATTER
        | Op::REDUCE_SCATTER_BLOCK => (Kind::AllToAll, last_of(|_| true)?, |_| true),
        Op::BCAST | Op::SCATTER | Op::SCATTERV => {
            (Kind::LateBroadcast, last_of(|member| member.is_root)?, |member| !member.is_root)
        }
        Op::REDUCE | Op::GATHER | Op::GATHERV => {
            (Kind::EarlyReduce, last_of(|member| !member.is_root)?, |member| member.is_root)
        }
        _ => return None,
    };
    members.iter().filter(|member| waits(member)).for_each(|member| add(found, trace, kind, member.visit, cause));
    Some(())
}
