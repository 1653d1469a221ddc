//! The function or region that takes the most time by itself. Waiting on a pipe, a socket or a join does not count.

use crate::{
    analysis::Analysis,
    trace::{Lifecycle, NONE, RegionKind, SampleKind},
};
use rustc_hash::FxHashMap;

pub enum HotSpot {
    Region {
        name: String,
        seconds: f64,
        calls: u64,
    },
    /// A sampled function outside the regions that the user has asked for.
    Function {
        name: String,
        source: Option<String>,
        seconds: f64,
        samples: u64,
        busiest: String,
        location: u32,
        most_seconds: f64,
    },
}

pub fn compute(Analysis { trace, .. }: &Analysis) -> Option<HotSpot> {
    let (regions, stacks) = (&trace.definitions.regions, &trace.definitions.stacks);
    let mut by_region = vec![(0.0, 0); regions.len()];
    // The seconds, the samples, and the seconds of the busiest location with that location.
    let mut by_function = FxHashMap::<u32, (f64, u64, (f64, u32))>::default();
    for (location, summary) in trace.selected() {
        for total in &summary.totals {
            let (seconds, calls) = &mut by_region[trace.paths.get(total.path).region as usize];
            (*seconds, *calls) = (*seconds + total.exclusive as f64 / 1e9, *calls + total.calls);
        }
        let mut own = FxHashMap::<u32, (f64, u64)>::default();
        for sample in &summary.samples {
            let path = sample.path;
            let is_sampled = trace.is_untraced(path);
            if path != NONE && (is_sampled || sample.kind == SampleKind::Waiting && trace.mpi_call(path).is_none()) {
                by_region[trace.paths.get(path).region as usize].0 -= sample.seconds();
            }
            if is_sampled && sample.kind != SampleKind::Waiting {
                let (seconds, samples) = own.entry(stacks.responsible(sample.context)).or_default();
                (*seconds, *samples) = (*seconds + sample.seconds(), *samples + sample.count);
            }
        }
        for (function, (seconds, samples)) in own.into_iter().filter(|&(function, _)| function != NONE) {
            let sum = by_function.entry(function).or_default();
            *sum = (sum.0 + seconds, sum.1 + samples, if seconds > sum.2.0 { (seconds, location) } else { sum.2 });
        }
    }
    let candidates = regions.iter().zip(by_region).filter(|(region, (_, calls))| {
        let is_start_or_end = region.kind == RegionKind::Mpi && Lifecycle::of(&region.name).is_some();
        *calls > 0 && !matches!(region.kind, RegionKind::Overhead | RegionKind::Message) && !is_start_or_end
    });
    let region = candidates.rev().max_by(|one, other| one.1.0.total_cmp(&other.1.0));
    let function = by_function.into_iter().max_by(|one, other| one.1.0.total_cmp(&other.1.0).then(one.0.cmp(&other.0)));
    match function.filter(|(_, (seconds, ..))| region.is_none_or(|(_, (longest, _))| *seconds > longest)) {
        Some((function, (seconds, samples, (most_seconds, location)))) => {
            let function = &stacks.functions[function as usize];
            let (name, source, busiest) =
                (function.name.clone(), function.source.clone(), trace.definitions.location_name(location));
            Some(HotSpot::Function { name, source, seconds, samples, busiest, location, most_seconds })
        }
        None => region.map(|(region, (seconds, calls))| HotSpot::Region {
            name: region.name.clone(),
            seconds: seconds.max(0.0),
            calls,
        }),
    }
}
