//! The samples in which a thread works.

use super::call_tree::CallTree;
use crate::{
    activities::{Activities, UNTRACED},
    trace::{Sample, SampleKind, Span, Trace},
};
use rustc_hash::FxHashMap;

/// A running thread's samples also stand for its waits for a processor. So those of each activity are stretched to fill
/// its exact time, as far as the thread's time in the run queue explains the gap.
pub struct Stretch(FxHashMap<u32, f64>);

impl Stretch {
    pub fn new(trace: &Trace, activities: &Activities, location: u32) -> Self {
        let summary = &trace.summaries[location as usize];
        // For each activity: the running samples' time, and the time that no sample covers.
        let mut sums = FxHashMap::<u32, (i64, i64)>::default();
        for sum in &summary.samples {
            let (running, gap) = sums.entry(activities.of_path(sum.path)).or_default();
            *running += if sum.kind == SampleKind::Running { sum.length } else { 0 };
            *gap -= sum.length;
        }
        let exact = summary.totals.iter().map(|total| (activities.of_path(total.path), total.exclusive));
        for (activity, time) in exact.chain([(UNTRACED, summary.untraced_while_sampled)]) {
            sums.get_mut(&activity).into_iter().for_each(|(_, gap)| *gap += time);
        }
        let scheduling = &trace.definitions.locations[location as usize].scheduling;
        let most = scheduling.run_queue as f64 / scheduling.running.max(1) as f64;
        let factor = |(activity, (running, gap)): (u32, (i64, i64))| {
            (activity, (gap as f64 / running.max(1) as f64).clamp(0.0, most))
        };
        Self(sums.into_iter().map(factor).collect())
    }

    pub fn apply(&self, activity: u32, length: i64) -> i64 {
        length.saturating_add((length as f64 * self.0.get(&activity).unwrap_or(&0.0)) as i64)
    }
}

#[derive(Clone, Copy)]
pub struct WorkSample {
    pub time: i64,
    pub node: u32,
    pub seconds: f64,
}

/// By location, those of the thinned samples that lie outside MPI calls and in which the thread waits for no other.
pub struct Work(pub Vec<Vec<WorkSample>>);

impl Work {
    pub fn new(trace: &Trace, activities: &Activities, tree: &CallTree<'_>) -> Self {
        let of_location = |location: u32| {
            let stretch = Stretch::new(trace, activities, location);
            let samples = trace.summaries[location as usize].thinned_samples.iter();
            let work =
                samples.filter(|sample| sample.kind != SampleKind::Waiting && !activities.is_in_mpi(sample.path));
            let describe = |&Sample { time, length, context, path, kind }: &Sample| {
                let length =
                    if kind == SampleKind::Running { stretch.apply(activities.of_path(path), length) } else { length };
                WorkSample { time, node: tree.node_to_blame(context), seconds: length as f64 / 1e9 }
            };
            work.map(describe).collect()
        };
        Self((0..trace.summaries.len() as u32).map(of_location).collect())
    }

    pub fn between(&self, location: u32, (start, end): Span) -> &[WorkSample] {
        let own = &self.0[location as usize];
        &own[own.partition_point(|sample| sample.time < start)
            ..own.partition_point(|sample| sample.time < end.max(start))]
    }
}
