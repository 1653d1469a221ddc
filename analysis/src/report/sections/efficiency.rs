//! Load balance, communication efficiency and parallel efficiency, as the POP model defines them.

use crate::{
    analysis::Analysis,
    trace::{RegionKind, Timeline, Trace},
    units::{ratio, seconds},
};
use rayon::prelude::*;
use serde::Serialize;

#[derive(Serialize)]
pub struct Efficiencies {
    #[serde(flatten)]
    pub whole_run: Efficiency,
    /// From the end of the last `MPI_Init` to the start of the last `MPI_Finalize`.
    pub without_start_and_end: Option<Efficiency>,
}

#[derive(Serialize)]
pub struct Efficiency {
    pub load_balance: f64,
    pub communication: f64,
    pub parallel: f64,
}

pub fn compute(Analysis { trace, .. }: &Analysis) -> Option<Efficiencies> {
    let is_outermost_mpi = |path| {
        let mut kinds = trace.paths.outwards(path).map(|path| trace.region(path).kind);
        kinds.next() == Some(RegionKind::Mpi) && kinds.all(|kind| kind != RegionKind::Mpi)
    };
    let is_mpi_time: Vec<_> = (0..trace.paths.count() as u32).map(is_outermost_mpi).collect();
    let main_threads: Vec<_> = main_threads(trace).collect();
    // Useful time is a main thread's time outside MPI.
    let within = |(start, end): (i64, i64)| {
        let overlap = |from: i64, to: i64| (to.min(end) - from.max(start)).max(0);
        let useful = |timeline: &&Timeline| {
            let in_mpi = timeline
                .states
                .iter()
                .filter(|state| is_mpi_time[state.path as usize])
                .map(|state| overlap(state.start, state.end));
            seconds(timeline.span.map_or(0, |(from, to)| overlap(from, to)) - in_mpi.sum::<i64>())
        };
        let useful: Vec<_> = main_threads.par_iter().map(useful).collect();
        let mean = useful.iter().sum::<f64>() / useful.len() as f64;
        let largest = useful.iter().copied().reduce(f64::max)?;
        let load_balance = ratio(mean, largest);
        let communication = ratio(largest, seconds(end - start));
        Some(Efficiency { load_balance, communication, parallel: load_balance * communication })
    };
    let spans = main_threads.iter().filter_map(|timeline| timeline.span);
    let whole_run = within(spans.reduce(|all, span| (all.0.min(span.0), all.1.max(span.1)))?)?;
    Some(Efficiencies { whole_run, without_start_and_end: trace.working_time().and_then(within) })
}

/// The first thread of each rank that was traced.
fn main_threads(trace: &Trace) -> impl Iterator<Item = &Timeline> {
    let ranks = trace.definitions.processes.iter().filter(|process| process.is_rank);
    ranks
        .filter_map(|rank| trace.timelines.get(rank.locations.start as usize))
        .filter(|timeline| timeline.span.is_some())
}
