//! The samples in which a thread works: those outside MPI calls and outside waits.

use super::call_tree::CallTree;
use crate::{
    activities::Activities,
    cursors::Cursors,
    trace::{SampleKind, Trace},
    waits::Wait,
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy)]
pub struct WorkSample {
    pub time: i64,
    pub activity: u32,
    pub node: u32,
    /// A running thread's samples also stand for its waits for a processor.
    pub seconds: f64,
    pub kind: SampleKind,
}

/// Both are indexed by location.
pub struct Work {
    pub samples: Vec<Vec<WorkSample>>,
    /// The seconds for which the thread had work and no processor.
    pub preempted: Vec<f64>,
}

impl Work {
    pub fn new(trace: &Trace, waits: &[Vec<Wait>], activities: &Activities<'_>, tree: &CallTree<'_>) -> Self {
        let of_location = |location: usize| {
            let (timeline, waits) = (&trace.timelines[location], &waits[location]);
            let samples = timeline.samples.iter().filter(|sample| {
                let next_wait = waits.get(waits.partition_point(|wait| wait.end <= sample.time));
                next_wait.is_none_or(|wait| wait.start() > sample.time)
                    && trace.mpi_call(timeline.path_at(sample)).is_none()
            });
            let mut samples: Vec<_> = samples
                .map(|sample| WorkSample {
                    time: sample.time,
                    activity: activities.of_path(timeline.path_at(sample)),
                    node: tree.node_of(sample.context),
                    seconds: sample.seconds(),
                    kind: sample.kind,
                })
                .collect();
            let preempted = add_preemption(trace, activities, location, &mut samples);
            (samples, preempted)
        };
        let (samples, preempted) = (0..trace.timelines.len()).into_par_iter().map(of_location).unzip();
        Self { samples, preempted }
    }

    pub fn between(&self, cursors: &Cursors, location: u32, (start, end): (i64, i64)) -> &[WorkSample] {
        let own = &self.samples[location as usize];
        let later = &own[cursors.partition_point(own, |sample| sample.time < start)..];
        &later[..later.iter().take_while(|sample| sample.time < end).count()]
    }
}

/// Stretches the running samples of each activity to fill its exact time, as far as the thread's time in the run queue
/// explains the gap. Returns the seconds that it has added.
fn add_preemption(trace: &Trace, activities: &Activities<'_>, location: usize, samples: &mut [WorkSample]) -> f64 {
    let Some((first, last)) = samples.first().zip(samples.last()) else { return 0.0 };
    let mut exact = activities.times();
    activities.add(&mut exact, location as u32, (first.time, last.time), 1);
    // For each activity: the running seconds, and all sampled seconds.
    let mut sampled = FxHashMap::<u32, (f64, f64)>::default();
    for sample in &samples[1..] {
        let (running, all) = sampled.entry(sample.activity).or_default();
        *running += if sample.kind == SampleKind::Running { sample.seconds } else { 0.0 };
        *all += sample.seconds;
    }
    let scheduling = &trace.definitions.locations[location].scheduling;
    let most = scheduling.run_queue as f64 / scheduling.running.max(1) as f64;
    let mut added = 0.0;
    for sample in samples.iter_mut().filter(|sample| sample.kind == SampleKind::Running) {
        let Some(&(running, all)) = sampled.get(&sample.activity).filter(|(running, _)| *running > 0.0) else {
            continue;
        };
        let more = sample.seconds * ((exact.get(sample.activity) as f64 / 1e9 - all) / running).clamp(0.0, most);
        (sample.seconds, added) = (sample.seconds + more, added + more);
    }
    added
}
