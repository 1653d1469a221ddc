//! The few figures of one run that a comparison needs, so that only one trace is in memory at a time.

use crate::{
    analysis::Analysis,
    report::Report,
    trace::{NONE, RegionKind, Role, SampleKind, Trace},
    units::seconds,
};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

/// A function's own time, summed over all threads.
#[derive(Clone, Copy, Default)]
pub(super) struct Time {
    pub seconds: f64,
    /// The part that does not depend on the processor's speed.
    pub asleep: f64,
    /// The variance that sampling adds.
    pub variance: f64,
    pub calls: Option<u64>,
    pub is_mpi: bool,
}

pub(super) type Times = BTreeMap<String, Time>;

#[derive(Serialize)]
pub struct Run {
    pub archive: String,
    pub ranks: usize,
    /// Without starting and ending MPI.
    pub seconds: f64,
    #[serde(skip)]
    pub(super) figures: Figures,
}

pub(super) struct Figures {
    /// Without their waits.
    pub regions: Times,
    /// Without MPI calls. `None` if the archive has no samples.
    pub sampled: Option<Times>,
    /// By the kind's name: the seconds, and the call in which most of them were spent.
    pub waits: BTreeMap<&'static str, (f64, String)>,
    pub messages: u64,
    pub bytes: u64,
    pub warnings: Vec<String>,
}

impl Analysis {
    pub fn run(&self) -> Run {
        let (trace, Report { archive, ranks, mut warnings, wait_states, traffic, quality, .. }) =
            (&self.trace, self.report());
        let (start, end) = trace.working_time().unwrap_or((trace.start, trace.end));
        warnings
            .extend(quality.expired_seconds.map(|_| "it has only the end of its run, since --last was given".into()));
        let waits = wait_states.all().map(|(name, state)| {
            (name, (state.seconds, state.causes.first().map(|cause| cause.waiting_in.clone()).unwrap_or_default()))
        });
        let (regions, sampled, messages, bytes) =
            (self.region_times(), sampled_times(trace), traffic.messages, traffic.bytes);
        let figures = Figures { regions, sampled, waits: waits.into(), messages, bytes, warnings };
        Run { archive, ranks, seconds: seconds(end - start), figures }
    }

    fn region_times(&self) -> Times {
        let (trace, mut all) = (&self.trace, Times::new());
        for (timeline, waits) in trace.timelines.iter().zip(&self.waits.all) {
            let mut waiting = FxHashMap::<u32, i64>::default();
            for wait in waits.iter().filter(|wait| wait.state != NONE) {
                *waiting.entry(timeline.states[wait.state as usize].path).or_default() += wait.length;
            }
            for total in &timeline.totals {
                let region = trace.region(total.path);
                if region.lifecycle.is_none() && region.kind != RegionKind::Overhead && is_work(region.role) {
                    let time = all.entry(region.name.clone()).or_default();
                    time.seconds += seconds((total.exclusive - waiting.get(&total.path).unwrap_or(&0)).max(0));
                    (time.calls, time.is_mpi) =
                        (Some(time.calls.unwrap_or(0) + total.calls), region.kind == RegionKind::Mpi);
                }
            }
        }
        all
    }
}

fn is_work(role: Role) -> bool {
    !matches!(role, Role::TeamBarrier | Role::Preempted | Role::Blocked)
}

/// Only the two ends of a run of samples in one function are uncertain, so each run adds one sample's variance.
fn sampled_times(trace: &Trace) -> Option<Times> {
    let stacks = &trace.definitions.stacks;
    let functions: Vec<_> = (0..stacks.contexts.len() as u32).map(|context| stacks.responsible(context)).collect();
    let mut by_function = FxHashMap::<u32, Time>::default();
    for timeline in &trace.timelines {
        let mut previous = NONE;
        for sample in &timeline.samples {
            let (path, function) = (timeline.path_at(sample), functions[sample.context as usize]);
            let is_waiting =
                path != NONE && (trace.mpi_call(path).is_some() || trace.region(path).role == Role::TeamBarrier);
            let function = if is_waiting || sample.kind == SampleKind::Waiting { NONE } else { function };
            let time = by_function.entry(function).or_default();
            time.seconds += sample.seconds();
            time.asleep += if sample.kind == SampleKind::Blocked { sample.seconds() } else { 0.0 };
            time.variance +=
                if std::mem::replace(&mut previous, function) == function { 0.0 } else { sample.seconds().powi(2) };
        }
    }
    let mut all = Times::new();
    for (&function, time) in &by_function {
        let Some(function) = stacks.functions.get(function as usize) else { continue };
        // A function's address differs from build to build.
        let name = if function.is_unnamed() { function.module_name() } else { &function.name };
        let sum = all.entry(name.into()).or_default();
        (sum.seconds, sum.asleep, sum.variance) =
            (sum.seconds + time.seconds, sum.asleep + time.asleep, sum.variance + time.variance);
    }
    (!by_function.is_empty()).then_some(all)
}
