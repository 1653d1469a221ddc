//! The profile: calls and time, by region and by call path.

use crate::{
    analysis::Analysis,
    report::Place,
    trace::{NONE, RegionKind},
    units::{longest_first, ratio, seconds},
};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Profile {
    pub regions: Vec<RegionProfile>,
    /// Indexed by id. A path comes after its parent.
    pub call_paths: Vec<PathProfile>,
}

#[derive(Serialize)]
pub struct RegionProfile {
    pub name: String,
    pub kind: RegionKind,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub calls: u64,
    pub inclusive: Spread,
    pub exclusive: Spread,
    /// How much each counter of `--metrics` has grown in the region, without the regions inside it.
    pub metrics: BTreeMap<String, f64>,
    pub longest_call: Place,
}

#[derive(Serialize)]
pub struct PathProfile {
    pub id: u32,
    pub parent: Option<u32>,
    pub name: String,
    pub call_site: Option<String>,
    pub calls: u64,
    pub inclusive: Spread,
    pub exclusive: Spread,
}

/// A time in seconds: its sum, and its distribution over the processes that have any region.
#[derive(Clone, Copy, Serialize)]
pub struct Spread {
    pub seconds: f64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub max_rank: u32,
}

/// Accumulates one region or call path over processes.
#[derive(Clone, Copy, Default)]
struct Totals {
    calls: u64,
    processes: usize,
    /// Each array has the inclusive time first, then the exclusive time.
    sum: [i64; 2],
    min: [i64; 2],
    max: [(i64, u32); 2],
}

impl Totals {
    fn add_process(&mut self, process: u32, (calls, times): (u64, [i64; 2])) {
        for (nth, time) in times.into_iter().enumerate() {
            self.sum[nth] = self.sum[nth].saturating_add(time);
            self.min[nth] = if self.processes == 0 { time } else { self.min[nth].min(time) };
            self.max[nth] = if self.processes == 0 || time > self.max[nth].0 { (time, process) } else { self.max[nth] };
        }
        (self.calls, self.processes) = (self.calls + calls, self.processes + 1);
    }

    fn spreads(&self, processes: usize) -> [Spread; 2] {
        [0, 1].map(|nth| Spread {
            seconds: seconds(self.sum[nth]),
            min: if self.processes < processes { 0.0 } else { seconds(self.min[nth]) },
            mean: ratio(seconds(self.sum[nth]), processes as f64),
            max: seconds(self.max[nth].0),
            max_rank: self.max[nth].1,
        })
    }
}

pub fn compute(Analysis { trace, .. }: &Analysis) -> Profile {
    let paths = &trace.paths;
    let regions = &trace.definitions.regions;
    let is_recursive =
        |path| paths.outwards(path).skip(1).any(|outer| paths.get(outer).region == paths.get(path).region);
    let is_recursive: Vec<_> = (0..paths.count() as u32).map(is_recursive).collect();
    let mut by_path = vec![Totals::default(); paths.count()];
    let mut by_region = vec![Totals::default(); regions.len()];
    let mut processes = 0;
    for number in (0..trace.definitions.processes.len() as u32).filter(|&number| trace.filter.has_process(number)) {
        let [mut process_paths, mut process_regions]: [FxHashMap<u32, (u64, [i64; 2])>; 2] = Default::default();
        for total in trace.summaries_of(number).iter().flat_map(|summary| &summary.totals) {
            // A recursive call lies within an outer call of the same region, whose inclusive time already covers it.
            let outermost_time = if is_recursive[total.path as usize] { 0 } else { total.inclusive };
            for (sums, key, inclusive) in [
                (&mut process_paths, total.path, total.inclusive),
                (&mut process_regions, paths.get(total.path).region, outermost_time),
            ] {
                let (calls, times) = sums.entry(key).or_default();
                (*calls, *times) = (
                    *calls + total.calls,
                    [times[0].saturating_add(inclusive), times[1].saturating_add(total.exclusive)],
                );
            }
        }
        processes += usize::from(!process_paths.is_empty());
        process_paths.into_iter().for_each(|(path, sums)| by_path[path as usize].add_process(number, sums));
        process_regions.into_iter().for_each(|(region, sums)| by_region[region as usize].add_process(number, sums));
    }
    let of_path = |(id, totals): (u32, &Totals)| {
        let [inclusive, exclusive] = totals.spreads(processes);
        let parent = Some(paths.get(id).parent).filter(|&parent| parent != NONE);
        PathProfile {
            id,
            parent,
            name: trace.region(id).name.clone(),
            call_site: trace.call_site(id),
            calls: totals.calls,
            inclusive,
            exclusive,
        }
    };
    let mut metrics = vec![BTreeMap::<String, f64>::new(); regions.len()];
    for (&(region, counter), value) in trace.selected().flat_map(|(_, summary)| &summary.counted) {
        let name = trace.definitions.counters[counter as usize].name.clone();
        *metrics[region as usize].entry(name).or_default() += value;
    }
    let mut longest = vec![(-1, Place::default()); regions.len()];
    for (location, total) in trace.selected().flat_map(|(at, summary)| summary.totals.iter().map(move |it| (at, it))) {
        let (known, length) = (&mut longest[paths.get(total.path).region as usize], total.longest.1 - total.longest.0);
        if length > known.0 {
            *known = (length, Place::new(trace, Some(location), total.longest));
        }
    }
    let called = regions
        .iter()
        .zip(&by_region)
        .zip(metrics.into_iter().zip(longest))
        .filter(|((_, totals), _)| totals.calls > 0);
    let mut regions: Vec<_> = called
        .map(|((region, totals), (metrics, (_, longest_call)))| {
            let [inclusive, exclusive] = totals.spreads(processes);
            let line = region.file.as_ref().map(|_| region.line);
            RegionProfile {
                name: region.name.clone(),
                kind: region.kind,
                file: region.file.clone(),
                line,
                calls: totals.calls,
                inclusive,
                exclusive,
                metrics,
                longest_call,
            }
        })
        .collect();
    longest_first(&mut regions, |region| region.exclusive.seconds);
    Profile { regions, call_paths: (0..).zip(&by_path).map(of_path).collect() }
}
