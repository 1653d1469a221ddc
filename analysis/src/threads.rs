//! The threads that share the job's work: the first thread of each rank, and the threads of OpenMP teams.

use crate::trace::{Process, Role, Trace};

/// A rank, or another process that has OpenMP teams.
pub struct Worker {
    pub first_thread: u32,
    /// The other locations that have parallel regions.
    pub team_threads: Vec<u32>,
    /// The most threads that worked at once, the first included. A runtime may replace its threads, so this can be less
    /// than their number. Only the replay finds that out.
    pub width: usize,
}

pub fn workers(trace: &Trace) -> Vec<Worker> {
    let worker = |(process, definition): (u32, &Process)| {
        let is_in_team = |&location: &u32| {
            trace.summaries[location as usize].totals.iter().any(|total| trace.role(total.path) == Role::Parallel)
        };
        let team_threads: Vec<_> = definition.locations.clone().skip(1).filter(is_in_team).collect();
        let is_traced = trace.summaries_of(process).first().is_some_and(|summary| summary.span.is_some());
        let (first_thread, width) = (definition.locations.start, 1 + team_threads.len());
        (is_traced && (definition.is_rank || width > 1)).then_some(Worker { first_thread, team_threads, width })
    };
    (0..).zip(&trace.definitions.processes).filter_map(worker).collect()
}
