//! How complete and how accurate the trace is.

use crate::{
    analysis::Analysis,
    trace::{Scope, Timeline},
    units::{ratio, seconds},
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Quality {
    pub lost_events: u64,
    /// The region entries and exits that the tracer did not see.
    pub inferred_events: u64,
    pub empty_ranks: usize,
    /// Sends, receives and collectives that appear only as regions, because their other side is unknown.
    pub calls_without_records: u64,
    /// `calls_without_records` as a share of all sends, receives and collectives.
    #[serde(skip)]
    pub share_without_records: f64,
    /// rtrace's estimate of its overhead, as a share of the run.
    pub overhead: Option<f64>,
    /// The part of `overhead` that makes calls look longer.
    #[serde(skip)]
    pub probe_overhead: f64,
    /// The time that another tracer spent flushing its buffers.
    pub flush_seconds: f64,
    pub clock_uncertainty_seconds: Option<f64>,
    pub expired_seconds: Option<f64>,
}

pub fn compute(Analysis { trace, .. }: &Analysis) -> Quality {
    let timelines = &trace.timelines;
    let ranks = trace.definitions.processes.iter().filter(|process| process.is_rank);
    let recorded = |timeline: &Timeline| {
        let on_comms =
            timeline.collectives.iter().filter(|call| matches!(call.scope, Scope::Comm(_) | Scope::NonBlocking(_)));
        timeline.sends.len() + timeline.receives.len() + on_comms.count()
    };
    let missing = trace.calls_without_records as f64;
    Quality {
        lost_events: timelines.iter().fold(0, |sum, timeline| sum.saturating_add(timeline.lost)),
        inferred_events: timelines.iter().map(|timeline| timeline.inferred).sum(),
        empty_ranks: ranks
            .filter(|rank| rank.locations.clone().all(|location| timelines[location as usize].events == 0))
            .count(),
        calls_without_records: trace.calls_without_records,
        share_without_records: ratio(missing, missing + timelines.iter().map(recorded).sum::<usize>() as f64),
        overhead: trace.overhead,
        probe_overhead: trace.overhead.map_or(0.0, |all| all - trace.stalls),
        flush_seconds: timelines.iter().fold(0.0, |sum, timeline| sum + seconds(timeline.flushing)),
        clock_uncertainty_seconds: trace.clock_uncertainty,
        expired_seconds: trace.expired,
    }
}

impl Quality {
    pub(crate) fn warnings(&self) -> Vec<String> {
        let Self { lost_events, empty_ranks, .. } = *self;
        let all = [
            (lost_events > 0).then(|| format!("{lost_events} events were lost, so all figures are too low; record again with a larger --buffer-size")),
            (empty_ranks > 0).then(|| format!("{empty_ranks} of the ranks were not traced, so the waits for them are missing")),
        ];
        all.into_iter().flatten().collect()
    }
}
