//! How long some pieces of code take on each thread and on the critical path, without waits.

use super::cause::Code;
use crate::{
    analysis::Analysis,
    cursors::Cursors,
    report::sections::sampling::Sampling,
    sampled::WorkSample,
    trace::NONE,
    units::{ratio, seconds},
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

/// In seconds.
pub struct WorkTimes {
    /// Empty for a thread that takes no part in the job's work.
    pub by_location: Vec<FxHashMap<Code, f64>>,
    pub on_critical_path: FxHashMap<Code, f64>,
}

impl WorkTimes {
    pub fn measure(analysis: &Analysis, sampling: &Sampling<'_>, wanted: &[Code]) -> Self {
        let Analysis { trace, waits, workers, critical_path, .. } = analysis;
        let Sampling { activities, tree, work, .. } = sampling;
        let mut takes_part: Vec<_> = waits.all.iter().map(|own| !own.is_empty()).collect();
        let threads = workers.iter().flat_map(|worker| worker.team_threads.iter().chain([&worker.first_thread]));
        threads.for_each(|&location| takes_part[location as usize] = true);
        waits.all.iter().flatten().for_each(|wait| takes_part[wait.cause.location as usize] = true);
        let mut segments = vec![vec![]; trace.timelines.len()];
        critical_path.iter().for_each(|segment| segments[segment.location as usize].push((segment.start, segment.end)));
        let measure = |location: u32, spans: &[(i64, i64)]| -> FxHashMap<Code, f64> {
            if spans.is_empty() {
                return FxHashMap::default();
            }
            let (mut times, cursors) = (activities.times(), Cursors::default());
            spans.iter().for_each(|&span| activities.add(&mut times, location, span, 1));
            let mut all: FxHashMap<_, _> = (wanted.iter())
                .map(|&code| (code, if code.node == NONE { seconds(times.get(code.activity)) } else { 0.0 }))
                .collect();
            let samples: Vec<_> = spans.iter().flat_map(|&span| work.between(&cursors, location, span)).collect();
            let mut sampled = FxHashMap::<u32, f64>::default();
            samples.iter().for_each(|sample| *sampled.entry(sample.activity).or_default() += sample.seconds);
            for &&WorkSample { activity, node, seconds: own, .. } in &samples {
                // A sample delays its thread, so in a balanced job the critical path gets more than its share of them.
                let seconds = own * ratio(seconds(times.get(activity)), sampled[&activity]).min(1.0);
                // A callee that is a cause of its own does not count for its caller too.
                let mut codes = tree.outwards(node).map(|node| Code { activity, node, next_call: NONE });
                codes
                    .find(|code| all.contains_key(code))
                    .into_iter()
                    .for_each(|code| *all.entry(code).or_default() += seconds);
            }
            all
        };
        let of_location = |(location, segments): (usize, &Vec<_>)| {
            let span = trace.timelines[location].span.filter(|_| takes_part[location]);
            (measure(location as u32, span.as_slice()), measure(location as u32, segments))
        };
        let (by_location, on_path): (Vec<_>, Vec<_>) = segments.par_iter().enumerate().map(of_location).unzip();
        let sum = |&code: &Code| (code, on_path.iter().filter_map(|own| own.get(&code)).sum());
        Self { by_location, on_critical_path: wanted.iter().map(sum).collect() }
    }
}
