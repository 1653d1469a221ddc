//! What the replay must know about all locations before it starts.

use super::options::Limits;
use crate::{
    threads,
    trace::{ALWAYS, Definitions, NONE, Scope, Span, Trace, Visit},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Limits the memory for the marks of all locations. Beyond it, windows are chosen less precisely.
const MAX_MARKS: u64 = 1 << 20;
const MARKS_PER_WINDOW: u64 = 2;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// Each window of time starts where the previous one ends.
    pub window_ends: Vec<i64>,
    /// The part of the run in which any worker exists, and the part between `MPI_Init` and `MPI_Finalize`.
    pub whole_run: Option<Span>,
    pub working_time: Option<Span>,
    pub processes: Vec<ProcessTimes>,
    pub scopes: BTreeMap<Scope, Members>,
    /// Each location's call that ends MPI.
    pub finalize: Vec<(u32, Visit)>,
}

#[derive(Serialize, Deserialize)]
pub struct ProcessTimes {
    pub working_time: Span,
    /// After these times nothing need wait to be matched with the process.
    pub last_send: Option<i64>,
    pub last_receive: Option<i64>,
    pub last_group_sync: Option<i64>,
}

/// The processes that make collective calls in a scope.
#[derive(Serialize, Deserialize)]
pub struct Members {
    /// In the order of their ranks, on which a scan depends. Those of windows and files have no such order.
    pub processes: Vec<u32>,
    /// The size of the first group, which has all members unless the communicator is an intercommunicator.
    pub first_group: usize,
    /// The number of calls that all members have, and whether any has more.
    pub calls: u64,
    pub has_surplus: bool,
}

impl Plan {
    pub fn new(trace: &Trace, limits: &Limits) -> Self {
        let process = |process: u32| {
            let summaries = || trace.summaries_of(process).iter();
            ProcessTimes {
                working_time: trace.working_time_of(process),
                last_send: summaries().filter_map(|summary| summary.last_send).max(),
                last_receive: summaries().filter_map(|summary| summary.last_receive).max(),
                last_group_sync: summaries().filter_map(|summary| summary.last_group_sync).max(),
            }
        };
        let workers = threads::workers(trace).into_iter().filter(|worker| trace.is_selected(worker.first_thread));
        let spans = workers.filter_map(|worker| trace.summaries[worker.first_thread as usize].span);
        Self {
            window_ends: window_ends(trace, limits),
            whole_run: spans.reduce(|all, span| (all.0.min(span.0), all.1.max(span.1))),
            working_time: trace.working_time(),
            processes: (0..trace.definitions.processes.len() as u32).map(process).collect(),
            scopes: scopes(trace),
            finalize: trace.all().filter_map(|(location, summary)| Some((location, summary.finalize?))).collect(),
        }
    }
}

fn window_events(definitions: &Definitions, limits: &Limits) -> u64 {
    limits.window_events.max(limits.window_events_per_location * definitions.locations.len() as u64)
}

pub fn events_per_mark(definitions: &Definitions, limits: &Limits) -> u64 {
    let events = definitions.locations.iter().fold(0, |sum: u64, location| sum.saturating_add(location.events));
    let window = window_events(definitions, limits);
    let wanted = window / (MARKS_PER_WINDOW * definitions.locations.len().max(1) as u64);
    wanted.max(events / MAX_MARKS).clamp(1, window)
}

fn window_ends(trace: &Trace, limits: &Limits) -> Vec<i64> {
    let mut marks: Vec<_> = trace.summaries.iter().flat_map(|summary| &summary.marks).copied().collect();
    marks.sort_unstable();
    let step = (window_events(&trace.definitions, limits) / events_per_mark(&trace.definitions, limits)) as usize;
    let mut ends: Vec<_> = marks.into_iter().skip(step).step_by(step).chain([ALWAYS.1]).collect();
    ends.dedup();
    ends
}

fn scopes(trace: &Trace) -> BTreeMap<Scope, Members> {
    let mut counts = BTreeMap::<Scope, BTreeMap<u32, u64>>::new();
    for (location, summary) in trace.all() {
        for (&scope, count) in &summary.collectives {
            *counts.entry(scope).or_default().entry(trace.process(location)).or_default() += count;
        }
    }
    let members = |(scope, mut counts): (Scope, BTreeMap<u32, u64>)| {
        let calls = counts.values().copied().min().unwrap_or(0);
        let has_surplus = counts.values().any(|&count| count > calls);
        let ranks = match scope {
            Scope::Comm(comm) | Scope::NonBlocking(comm) => trace.definitions.peers(comm, NONE),
            Scope::Window(_) | Scope::File(..) => None,
        };
        let ranks = ranks.into_iter().flatten().copied();
        let mut processes: Vec<_> = ranks.filter(|process| counts.remove(process).is_some()).collect();
        let first_group = processes.len();
        processes.extend(counts.into_keys());
        (scope, Members { processes, first_group, calls, has_surplus })
    };
    counts.into_iter().map(members).collect()
}
