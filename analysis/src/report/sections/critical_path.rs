//! How the critical path divides among ranks and among regions.

use crate::{
    analysis::Analysis,
    critical_path::Segment,
    cursors::Cursors,
    trace::{NONE, Role, Timeline, Trace},
    units::{longest_first, ratio, seconds},
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct CriticalPath {
    pub seconds: f64,
    pub ranks: Vec<RankShare>,
    /// The regions' exclusive time on the path, longest first.
    pub regions: Vec<RegionShare>,
    pub outside_regions_seconds: f64,
    /// The time outside all regions and directly in OpenMP's parallel regions, divided by the samples on the path.
    pub functions: Vec<RegionShare>,
    /// The names of the regions whose time is among `functions`.
    #[serde(skip)]
    pub divided_regions: Vec<String>,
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

pub fn compute(Analysis { trace, critical_path, .. }: &Analysis) -> CriticalPath {
    let mut by_location: Vec<Vec<&Segment>> = vec![vec![]; trace.timelines.len()];
    critical_path.iter().for_each(|segment| by_location[segment.location as usize].push(segment));
    let mut by_rank = BTreeMap::<u32, f64>::new();
    let mut by_path = vec![0.0; trace.paths.count()];
    let parts: Vec<_> = trace
        .timelines
        .par_iter()
        .zip(&by_location)
        .map(|(timeline, segments)| time_in_paths(timeline, segments))
        .collect();
    parts.into_iter().flatten().for_each(|(path, time)| by_path[path as usize] += seconds(time));
    for (location, segments) in (0..).zip(&by_location).filter(|(_, segments)| !segments.is_empty()) {
        *by_rank.entry(trace.process(location)).or_default() +=
            seconds(segments.iter().map(|segment| segment.end - segment.start).sum());
    }
    let mut by_region = BTreeMap::<&str, f64>::new();
    (0..)
        .zip(by_path)
        .filter(|&(_, time)| time > 0.0)
        .for_each(|(path, time)| *by_region.entry(&trace.region(path).name).or_default() += time);
    let all = by_rank.values().fold(0.0, |sum, time| sum + time);
    let inside = by_region.values().sum::<f64>();
    let mut ranks: Vec<_> = by_rank.into_iter().map(|(rank, seconds)| RankShare { rank, seconds }).collect();
    let mut regions: Vec<_> =
        by_region.into_iter().map(|(name, seconds)| RegionShare { name: name.into(), seconds }).collect();
    longest_first(&mut ranks, |rank| rank.seconds);
    longest_first(&mut regions, |region| region.seconds);
    let outside_regions_seconds = (all - inside).max(0.0);
    let parallel = trace.definitions.regions.iter().filter(|region| region.role == Role::Parallel);
    let mut divided_regions: Vec<_> = parallel.map(|region| region.name.clone()).collect();
    let in_parallel = regions.iter().filter(|region| divided_regions.contains(&region.name));
    let functions =
        functions(trace, critical_path, in_parallel.fold(outside_regions_seconds, |sum, region| sum + region.seconds));
    divided_regions.retain(|_| !functions.is_empty());
    CriticalPath { seconds: all, ranks, regions, outside_regions_seconds, functions, divided_regions }
}

/// Divides `seconds` as the samples on the path are that lie in no region but a parallel one.
fn functions(trace: &Trace, path: &[Segment], seconds: f64) -> Vec<RegionShare> {
    let (stacks, cursors, mut sums) = (&trace.definitions.stacks, Cursors::default(), BTreeMap::<u32, f64>::new());
    for segment in path {
        let timeline = &trace.timelines[segment.location as usize];
        let later =
            &timeline.samples[cursors.partition_point(&timeline.samples, |sample| sample.time < segment.start)..];
        for sample in later.iter().take_while(|sample| sample.time < segment.end) {
            if sample.state == NONE || trace.region(timeline.path_at(sample)).role == Role::Parallel {
                *sums.entry(stacks.responsible(sample.context)).or_default() += sample.seconds();
            }
        }
    }
    let sampled: f64 = sums.values().sum();
    let share = |(function, own): (u32, f64)| {
        Some(RegionShare {
            name: stacks.functions.get(function as usize)?.name.clone(),
            seconds: seconds * ratio(own, sampled),
        })
    };
    let mut all: Vec<_> = sums.into_iter().filter_map(share).collect();
    longest_first(&mut all, |function| function.seconds);
    all
}

/// The exclusive time of each call path within the segments, which must be in time order.
fn time_in_paths(timeline: &Timeline, segments: &[&Segment]) -> FxHashMap<u32, i64> {
    let mut times = FxHashMap::<u32, i64>::default();
    let mut rest = segments;
    for state in &timeline.states {
        while rest.first().is_some_and(|segment| segment.end <= state.start) {
            rest = &rest[1..];
        }
        let within = rest.iter().take_while(|segment| segment.start < state.end);
        let time: i64 = within.map(|segment| segment.end.min(state.end) - segment.start.max(state.start)).sum();
        if time > 0 {
            *times.entry(state.path).or_default() += time;
            if let Some(outer) = timeline.states.get(state.parent as usize) {
                *times.entry(outer.path).or_default() -= time;
            }
        }
    }
    times
}
