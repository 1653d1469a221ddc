//! Wait states: the part of an MPI call before the rank that it depends on has arrived.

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
    /// It leads the critical path to the last rank to finish, and is not reported.
    Finalize,
}

/// It ends when its cause begins, or with its own call.
#[derive(Clone, Copy)]
pub struct Wait {
    pub end: i64,
    pub length: i64,
    pub state: u32,
    pub cause: Visit,
    pub kind: Kind,
}

/// Those of some locations.
type Found = FxHashMap<u32, Vec<Wait>>;

fn add(found: &mut Found, trace: &Trace, kind: Kind, waiter: Visit, cause: Visit) {
    if waiter.state == NONE || cause.state == NONE {
        return;
    }
    let (own, arrival) = (trace.state(waiter), trace.state(cause).start);
    // A send that has ended before the receive was posted did not wait for it.
    if arrival > own.start && (kind != Kind::LateReceiver || arrival < own.end) {
        let end = arrival.min(own.end);
        found.entry(waiter.location).or_default().push(Wait {
            end,
            length: end - own.start,
            state: waiter.state,
            cause,
            kind,
        });
    }
}

/// By location, in the order of their ends.
pub fn find(trace: &Trace, messages: &[Vec<Message>], warnings: &mut Vec<String>) -> Vec<Vec<Wait>> {
    let of_messages = |messages: &Vec<Message>| {
        let mut found = Found::default();
        for &Message { send, receive } in messages {
            let (sent, received) = (trace.send(send), trace.receive(receive));
            let [sender, receiver] =
                [send, receive].map(|place| move |state| Visit { location: place.location, state });
            add(&mut found, trace, Kind::LateSender, receiver(received.completed), sender(sent.posted));
            add(&mut found, trace, Kind::LateReceiver, sender(sent.completed), receiver(received.posted));
        }
        found
    };
    let mut all: Vec<Vec<Wait>> = vec![vec![]; trace.timelines.len()];
    let parts: Vec<_> = messages.par_iter().map(of_messages).collect();
    for (location, mut waits) in parts.into_iter().chain([in_collectives(trace, warnings)]).flatten() {
        let own = &mut all[location as usize];
        if own.len() < waits.len() {
            std::mem::swap(own, &mut waits);
        }
        own.extend(waits);
    }
    all.par_iter_mut().for_each(settle);
    all
}

/// A call that completes several requests waits once, for the last. What it waits for a sender does not count again.
fn settle(waits: &mut Vec<Wait>) {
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

#[derive(Clone, Copy)]
struct Member {
    visit: Visit,
    operation: Op,
    is_root: bool,
}

fn in_collectives(trace: &Trace, warnings: &mut Vec<String>) -> Found {
    let (mut found, mut comms) = (Found::default(), FxHashMap::<CommRef, FxHashMap<u32, Vec<Member>>>::default());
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
    let mut is_in_step = true;
    for mut calls in comms.into_values().map(|by_process| by_process.into_values().collect::<Vec<_>>()) {
        calls.iter_mut().for_each(|own| own.sort_by_key(|member| trace.state(member.visit).start));
        let mut members = vec![];
        for nth in 0..calls.iter().map(Vec::len).max().unwrap_or(0) {
            members.clear();
            members.extend(calls.iter().filter_map(|own| own.get(nth)));
            if members.len() < calls.len()
                || members.iter().any(|member: &Member| member.operation != members[0].operation)
            {
                is_in_step = false;
                break;
            }
            in_collective(&mut found, trace, &members);
        }
    }
    warnings.extend(
        (!is_in_step).then(|| {
            "a communicator's members differ in their collectives, so the later ones have no wait states".into()
        }),
    );
    let finishers: Vec<_> =
        trace.all().filter_map(|(location, own)| Some(Visit { location, state: trace.finalize_of(own)? })).collect();
    if let Some(&last) = finishers.iter().max_by_key(|&&visit| trace.state(visit).start) {
        let end = trace.state(last).start;
        finishers
            .iter()
            .filter(|&&visit| trace.state(visit).end >= end)
            .for_each(|&visit| add(&mut found, trace, Kind::Finalize, visit, last));
    }
    found
}

fn in_collective(found: &mut Found, trace: &Trace, members: &[Member]) -> Option<()> {
    let last_of = |is_it: fn(&Member) -> bool| {
        members
            .iter()
            .filter(|member| is_it(member))
            .map(|member| member.visit)
            .max_by_key(|&visit| (trace.state(visit).start, visit))
    };
    let (kind, cause, waits): (_, _, fn(&Member) -> bool) = match members[0].operation {
        // Its members depend on their neighbours alone, which the archive does not name.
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
