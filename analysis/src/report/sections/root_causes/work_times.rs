//! How long some pieces of code take on each thread and on the critical path, without waits.

use super::cause::Code;
use crate::{
    analysis::Analysis,
    history::{Period, Usage},
    trace::NONE,
    units::{ratio, seconds},
};
use rustc_hash::FxHashMap;

/// In seconds.
pub struct WorkTimes {
    /// Empty for a thread that takes no part in the job's work.
    pub by_location: Vec<FxHashMap<Code, f64>>,
    pub on_critical_path: FxHashMap<Code, f64>,
}

impl WorkTimes {
    pub fn measure(analysis: &Analysis, wanted: &[Code]) -> Self {
        let Analysis { waits, workers, critical_path, usage, .. } = analysis;
        let mut takes_part: Vec<_> = waits.by_location.iter().map(|own| own.takes_part).collect();
        let threads = workers.iter().flat_map(|worker| worker.team_threads.iter().chain([&worker.first_thread]));
        threads.for_each(|&location| takes_part[location as usize] = true);
        let of_location =
            |(usage, takes_part)| if takes_part { measure(analysis, usage, wanted) } else { FxHashMap::default() };
        let by_location = usage.iter().zip(takes_part).map(of_location).collect();
        Self { by_location, on_critical_path: measure(analysis, &critical_path.usage, wanted) }
    }
}

fn measure(Analysis { activities, tree, .. }: &Analysis, usage: &Usage, wanted: &[Code]) -> FxHashMap<Code, f64> {
    // For each activity: its exact seconds, and its sampled ones.
    let mut times = FxHashMap::<u32, (f64, f64)>::default();
    for (key, &time) in usage.times.iter().filter(|(key, _)| !key.is_waiting && key.is_in(Period::Life)) {
        times.entry(activities.of_path(key.path)).or_default().0 += seconds(time);
    }
    let samples = usage.samples.iter().filter(|(key, _)| key.is_work);
    let samples =
        samples.map(|(key, sum)| (activities.of_path(key.path), tree.node_of(key.context), seconds(sum.worked)));
    samples.clone().for_each(|(activity, _, own)| times.entry(activity).or_default().1 += own);
    let exact = |code: Code| times.get(&code.activity).filter(|_| code.node == NONE).map_or(0.0, |times| times.0);
    let mut all: FxHashMap<_, _> = wanted.iter().map(|&code| (code, exact(code))).collect();
    for (activity, node, own) in samples {
        // A sample delays its thread, so in a balanced job the critical path gets more than its share of them.
        let seconds = own * ratio(times[&activity].0, times[&activity].1).min(1.0);
        // A callee that is a cause of its own does not count for its caller too.
        let mut codes = tree.outwards(node).map(|node| Code { activity, node, next_call: NONE });
        codes.find(|code| all.contains_key(code)).into_iter().for_each(|code| *all.entry(code).or_default() += seconds);
    }
    all
}
