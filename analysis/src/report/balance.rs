//! What the critical path is made of, and the efficiencies of the POP model.

use super::longest_first;
use crate::{
    Analysis,
    critical_path::Stretch,
    ratio, seconds,
    trace::{Style, Timeline, Trace},
};
use rayon::prelude::*;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct CriticalPath {
    pub seconds: f64,
    pub ranks: Vec<RankShare>,
    /// By exclusive time.
    pub regions: Vec<RegionShare>,
    pub outside_regions_seconds: f64,
}

#[derive(Serialize)]
pub struct RankShare {
    pub rank: u32,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct RegionShare {
    pub name: String,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Efficiencies {
    #[serde(flatten)]
    pub whole_run: Efficiency,
    /// From the last rank's `MPI_Init` to the last `MPI_Finalize`.
    pub without_start_and_end: Option<Efficiency>,
}

#[derive(Serialize)]
pub struct Efficiency {
    pub load_balance: f64,
    pub communication: f64,
    pub parallel: f64,
}

pub fn critical_path(Analysis { trace, critical_path, .. }: &Analysis) -> CriticalPath {
    let mut by_location: Vec<Vec<&Stretch>> = vec![vec![]; trace.timelines.len()];
    critical_path.iter().for_each(|stretch| by_location[stretch.location as usize].push(stretch));
    let (mut by_rank, mut by_path) = (BTreeMap::<u32, f64>::new(), vec![0.0; trace.paths.count()]);
    let parts: Vec<_> =
        trace.timelines.par_iter().zip(&by_location).map(|(timeline, own)| time_in_paths(timeline, own)).collect();
    parts.into_iter().flatten().for_each(|(path, time)| by_path[path as usize] += seconds(time));
    for (location, own) in (0..).zip(&by_location).filter(|(_, own)| !own.is_empty()) {
        *by_rank.entry(trace.process(location)).or_default() +=
            seconds(own.iter().map(|stretch| stretch.end - stretch.start).sum());
    }
    let mut by_region = BTreeMap::<&str, f64>::new();
    (0..)
        .zip(by_path)
        .filter(|&(_, time)| time > 0.0)
        .for_each(|(path, time)| *by_region.entry(&trace.region(path).name).or_default() += time);
    let (all, inside) = (by_rank.values().fold(0.0, |sum, time| sum + time), by_region.values().sum::<f64>());
    let mut ranks: Vec<_> = by_rank.into_iter().map(|(rank, seconds)| RankShare { rank, seconds }).collect();
    let mut regions: Vec<_> =
        by_region.into_iter().map(|(name, seconds)| RegionShare { name: name.into(), seconds }).collect();
    longest_first(&mut ranks, |rank| rank.seconds);
    longest_first(&mut regions, |region| region.seconds);
    CriticalPath { seconds: all, ranks, regions, outside_regions_seconds: (all - inside).max(0.0) }
}

/// The exclusive time that each call path has within the stretches, which are in order.
fn time_in_paths(timeline: &Timeline, stretches: &[&Stretch]) -> rustc_hash::FxHashMap<u32, i64> {
    let (mut times, mut rest) = (rustc_hash::FxHashMap::<u32, i64>::default(), stretches);
    for state in &timeline.states {
        while rest.first().is_some_and(|stretch| stretch.end <= state.start) {
            rest = &rest[1..];
        }
        let within = rest.iter().take_while(|stretch| stretch.start < state.end);
        let time: i64 = within.map(|stretch| stretch.end.min(state.end) - stretch.start.max(state.start)).sum();
        if time > 0 {
            *times.entry(state.path).or_default() += time;
            timeline
                .states
                .get(state.parent as usize)
                .into_iter()
                .for_each(|outer| *times.entry(outer.path).or_default() -= time);
        }
    }
    times
}

impl Trace {
    /// The first thread of each rank that was traced.
    fn masters(&self) -> impl Iterator<Item = &Timeline> {
        let ranks = self.definitions.processes.iter().filter(|process| process.is_rank);
        ranks
            .filter_map(|rank| self.timelines.get(rank.locations.start as usize))
            .filter(|timeline| timeline.span.is_some())
    }

    /// From when the last rank has started MPI to when the last begins to end it. Any thread may do either.
    pub(crate) fn working_time(&self) -> Option<(i64, i64)> {
        let ranks =
            self.all().filter(|&(location, _)| self.definitions.processes[self.process(location) as usize].is_rank);
        let inits = ranks.clone().filter_map(|(_, own)| Some(own.states[self.init_of(own)? as usize].end));
        let ends = ranks.filter_map(|(_, own)| Some(own.states[self.finalize_of(own)? as usize].start));
        inits.max().zip(ends.max()).filter(|(start, end)| start < end)
    }
}

pub fn efficiencies(trace: &Trace) -> Option<Efficiencies> {
    let is_outermost_mpi = |path| {
        let mut styles = trace.paths.outwards(path).map(|path| trace.region(path).style);
        styles.next() == Some(Style::Mpi) && styles.all(|style| style != Style::Mpi)
    };
    let counts: Vec<_> = (0..trace.paths.count() as u32).map(is_outermost_mpi).collect();
    let masters: Vec<_> = trace.masters().collect();
    let within = |(start, end): (i64, i64)| {
        let overlap = |from: i64, to: i64| (to.min(end) - from.max(start)).max(0);
        let useful = |own: &&Timeline| {
            let in_mpi = own
                .states
                .iter()
                .filter(|state| counts[state.path as usize])
                .map(|state| overlap(state.start, state.end));
            seconds(own.span.map_or(0, |(from, to)| overlap(from, to)) - in_mpi.sum::<i64>())
        };
        let useful: Vec<_> = masters.par_iter().map(useful).collect();
        let (mean, most) = (useful.iter().sum::<f64>() / useful.len() as f64, useful.iter().copied().reduce(f64::max)?);
        let (load_balance, communication) = (ratio(mean, most), ratio(most, seconds(end - start)));
        Some(Efficiency { load_balance, communication, parallel: load_balance * communication })
    };
    let spans = masters.iter().filter_map(|own| own.span);
    let whole_run = within(spans.reduce(|all, own| (all.0.min(own.0), all.1.max(own.1)))?)?;
    Some(Efficiencies { whole_run, without_start_and_end: trace.working_time().and_then(within) })
}
