//! How complete and how accurate the trace is.

use crate::{
    trace::Trace,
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

pub fn compute(trace: &Trace) -> Quality {
    let selected = || trace.selected().map(|(_, summary)| summary);
    let ranks = (0..).zip(&trace.definitions.processes).filter(|(_, process)| process.is_rank);
    let is_empty =
        |rank: u32| trace.summaries_of(rank).iter().all(|summary| summary.events == 0 && summary.whole_length == 0);
    let (missing, recorded) =
        (trace.calls_without_records as f64, trace.summaries.iter().map(|it| it.mpi_records).sum::<u64>());
    Quality {
        // A loss on another rank changes the waits of the selected ones too.
        lost_events: trace.summaries.iter().fold(0, |sum, summary| sum.saturating_add(summary.lost)),
        inferred_events: selected().map(|summary| summary.inferred).sum(),
        empty_ranks: ranks.filter(|&(rank, _)| is_empty(rank)).count(),
        calls_without_records: trace.calls_without_records,
        share_without_records: ratio(missing, missing + recorded as f64),
        overhead: trace.overhead,
        probe_overhead: trace.overhead.map_or(0.0, |all| all - trace.stalls),
        flush_seconds: selected().fold(0.0, |sum, summary| sum + seconds(summary.flushing)),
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
