//! The threads that share the job's work: the first thread of each rank, and the threads of OpenMP teams.

use crate::trace::{NONE, Process, Role, State, Timeline, Trace};

/// A rank, or another process that has OpenMP teams.
pub struct Worker {
    pub first_thread: u32,
    /// The other locations that have parallel regions.
    pub team_threads: Vec<u32>,
    /// The most threads that worked at once, the first included. A runtime may replace its threads, so this can be less
    /// than their number.
    pub width: usize,
}

pub fn workers(trace: &Trace) -> Vec<Worker> {
    let worker = |(process, definition): (u32, &Process)| {
        let first_thread = definition.locations.start;
        let regions = |location: u32| outermost_parallel_regions(trace, &trace.timelines[location as usize]);
        let team_threads: Vec<_> =
            definition.locations.clone().skip(1).filter(|&other| regions(other).next().is_some()).collect();
        let is_traced = trace.timelines_of(process).next().is_some_and(|timeline| timeline.span.is_some());
        let spans = team_threads.iter().flat_map(|&location| regions(location));
        let mut changes: Vec<_> = spans.flat_map(|region| [(region.start, 1), (region.end, -1)]).collect();
        changes.sort_unstable();
        let at_work = changes.iter().scan(0, |count: &mut isize, (_, change)| {
            *count += change;
            Some(*count)
        });
        let width = 1 + at_work.max().unwrap_or(0).unsigned_abs();
        (is_traced && (definition.is_rank || width > 1)).then_some(Worker { first_thread, team_threads, width })
    };
    (0..).zip(&trace.definitions.processes).filter_map(worker).collect()
}

pub fn outermost_parallel_regions<'a>(trace: &'a Trace, timeline: &'a Timeline) -> impl Iterator<Item = &'a State> {
    let regions = trace.states_with(timeline, Role::Parallel).map(|state| &timeline.states[state as usize]);
    regions.filter(|region| {
        region.parent == NONE
            || trace.paths.outwards(region.path).skip(1).all(|outer| trace.region(outer).role != Role::Parallel)
    })
}
