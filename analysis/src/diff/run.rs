//! The few figures of one run that a comparison needs.

use crate::{
    analysis::Analysis,
    report::Report,
    survey::Survey,
    trace::{NONE, RegionKind, Role, SampleKind, Trace},
    units::seconds,
};
use anyhow::Result;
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

impl Survey<'_> {
    /// Returns `None` except at the root of the world.
    pub fn run(&self) -> Result<Option<Run>> {
        Ok(self.replay(None)?.map(|analysis| analysis.run()))
    }
}

impl Analysis<'_> {
    fn run(&self) -> Run {
        let (trace, Report { archive, ranks, mut warnings, wait_states, traffic, quality, .. }) =
            (self.trace, self.report());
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
        let (trace, mut all, mut by_path) = (self.trace, Times::new(), BTreeMap::<u32, (i64, u64)>::new());
        for total in trace.selected().flat_map(|(_, summary)| &summary.totals) {
            let (time, calls) = by_path.entry(total.path).or_default();
            (*time, *calls) = (time.saturating_add(total.exclusive), *calls + total.calls);
        }
        for (class, (waited, _)) in &self.waits.by_class {
            by_path.get_mut(&class.waiting_call).into_iter().for_each(|(time, _)| *time = (*time - waited).max(0));
        }
        for (path, (own, calls)) in by_path {
            let region = trace.region(path);
            if region.lifecycle.is_none() && region.kind != RegionKind::Overhead && is_work(region.role) {
                let time = all.entry(region.name.clone()).or_default();
                time.seconds += seconds(own);
                (time.calls, time.is_mpi) = (Some(time.calls.unwrap_or(0) + calls), region.kind == RegionKind::Mpi);
            }
        }
        all
    }
}

fn is_work(role: Role) -> bool {
    !role.waits_for_threads() && !matches!(role, Role::Preempted | Role::Blocked)
}

fn sampled_times(trace: &Trace) -> Option<Times> {
    let (stacks, mut by_function) = (&trace.definitions.stacks, FxHashMap::<u32, Time>::default());
    for sum in trace.selected().flat_map(|(_, summary)| &summary.samples) {
        let is_waiting = sum.kind == SampleKind::Waiting
            || trace.mpi_call(sum.path).is_some()
            || trace.role(sum.path).waits_for_threads();
        let time = by_function.entry(if is_waiting { NONE } else { stacks.responsible(sum.context) }).or_default();
        time.seconds += sum.seconds();
        time.asleep += if sum.kind == SampleKind::Blocked { sum.seconds() } else { 0.0 };
        time.variance += sum.variance;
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
