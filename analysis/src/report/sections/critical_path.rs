//! How the critical path divides among ranks and among regions.

use crate::{
    analysis::Analysis,
    history::Usage,
    trace::{NONE, Role, Trace},
    units::{longest_first, ratio, seconds},
};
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
    let (mut by_rank, mut by_region) = (BTreeMap::<u32, f64>::new(), BTreeMap::<&str, f64>::new());
    for (&location, &time) in &critical_path.by_location {
        *by_rank.entry(trace.process(location)).or_default() += seconds(time);
    }
    for (key, &time) in critical_path.usage.times.iter().filter(|(key, _)| key.path != NONE) {
        *by_region.entry(&trace.region(key.path).name).or_default() += seconds(time);
    }
    let all = by_rank.values().fold(0.0, |sum, time| sum + time);
    let inside = by_region.values().sum::<f64>();
    let mut ranks: Vec<_> = by_rank.into_iter().map(|(rank, seconds)| RankShare { rank, seconds }).collect();
    let mut regions: Vec<_> =
        by_region.into_iter().map(|(name, seconds)| RegionShare { name: name.into(), seconds }).collect();
    longest_first(&mut ranks, |rank| rank.seconds);
    longest_first(&mut regions, |region| region.seconds);
    let outside_regions_seconds = (all - inside).max(0.0);
    let parallel =
        trace.definitions.regions.iter().filter(|region| matches!(region.role, Role::Parallel | Role::Construct));
    let mut divided_regions: Vec<_> = parallel.map(|region| region.name.clone()).collect();
    let in_parallel = regions.iter().filter(|region| divided_regions.contains(&region.name));
    let functions = functions(
        trace,
        &critical_path.usage,
        in_parallel.fold(outside_regions_seconds, |sum, region| sum + region.seconds),
    );
    divided_regions.retain(|_| !functions.is_empty());
    CriticalPath { seconds: all, ranks, regions, outside_regions_seconds, functions, divided_regions }
}

/// Divides `seconds` as the samples on the path are that lie in no region but a parallel one.
fn functions(trace: &Trace, path: &Usage, seconds: f64) -> Vec<RegionShare> {
    let (stacks, mut sums) = (&trace.definitions.stacks, BTreeMap::<u32, f64>::new());
    for (key, sum) in path.samples.iter().filter(|(key, _)| trace.is_untraced(key.path)) {
        *sums.entry(stacks.responsible(key.context)).or_default() += sum.length as f64;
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
