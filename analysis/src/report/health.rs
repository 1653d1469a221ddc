//! Counters, preemption, and how far the trace can be trusted.

use super::longest_first;
use crate::{
    ratio, seconds,
    trace::{Timeline, Trace},
};
use serde::Serialize;

const PREEMPTED: &str = "off CPU: preempted";
/// It is there whenever the scheduler was recorded.
const PROCESSOR: &str = "CPU";

#[derive(Serialize)]
pub struct Counter {
    pub name: String,
    pub unit: String,
    pub rank: u32,
    pub location: String,
    pub samples: u64,
    pub peak: f64,
    pub last: f64,
}

#[derive(Serialize)]
pub struct Preemption {
    pub seconds: f64,
    pub locations: Vec<Preempted>,
}

#[derive(Serialize)]
pub struct Preempted {
    pub rank: u32,
    pub location: String,
    pub seconds: f64,
    pub count: u64,
}

#[derive(Serialize)]
pub struct Quality {
    pub lost_events: u64,
    /// Regions whose begin or end was not seen.
    pub inferred_events: u64,
    pub empty_ranks: usize,
    /// Sends, receives and collectives that are regions alone, since their other side is unknown.
    pub calls_without_records: u64,
    /// Their share of all.
    #[serde(skip)]
    pub share_without_records: f64,
    /// rtrace's estimate, as a share of the run.
    pub overhead: Option<f64>,
    /// The time in which another tracer wrote out its buffers.
    pub flush_seconds: f64,
    pub clock_uncertainty_seconds: Option<f64>,
}

pub fn counters(trace: &Trace) -> Vec<Counter> {
    let all = trace.all().flat_map(|(location, timeline)| timeline.counters.iter().map(move |own| (location, own)));
    let all = all.map(|(location, (&counter, series))| {
        let (counter, rank) = (&trace.definitions.counters[counter as usize], trace.process(location));
        let (name, unit, location) =
            (counter.name.clone(), counter.unit.clone(), trace.definitions.location_name(location));
        Counter { name, unit, rank, location, samples: series.count, peak: series.peak, last: series.last }
    });
    all.filter(|counter| counter.name != PROCESSOR).collect()
}

pub fn preemption(trace: &Trace) -> Option<Preemption> {
    trace.definitions.regions.iter().find(|region| region.name == PREEMPTED)?;
    let all = trace.all().map(|(location, timeline)| {
        let own = timeline.totals.iter().filter(|total| trace.region(total.path).name == PREEMPTED);
        let (time, count) = own.fold((0, 0), |sum, total| (sum.0 + total.inclusive, sum.1 + total.calls));
        Preempted {
            rank: trace.process(location),
            location: trace.definitions.location_name(location),
            seconds: seconds(time),
            count,
        }
    });
    let mut locations: Vec<_> = all.filter(|location| location.count > 0).collect();
    longest_first(&mut locations, |location| location.seconds);
    Some(Preemption { seconds: locations.iter().fold(0.0, |sum, location| sum + location.seconds), locations })
}

pub fn quality(trace: &Trace) -> Quality {
    let (timelines, ranks) = (&trace.timelines, trace.definitions.processes.iter().filter(|process| process.is_rank));
    let recorded = |own: &Timeline| own.sends.len() + own.receives.len() + own.collectives.len();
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
        flush_seconds: timelines.iter().fold(0.0, |sum, timeline| sum + seconds(timeline.flushing)),
        clock_uncertainty_seconds: trace.clock_uncertainty,
    }
}

impl Quality {
    pub(super) fn warnings(&self) -> Vec<String> {
        let Self { lost_events, empty_ranks, .. } = *self;
        let all = [
            (lost_events > 0).then(|| format!("{lost_events} events were lost, so all figures are too low; record again with a larger --buffer-size")),
            (empty_ranks > 0).then(|| format!("{empty_ranks} of the ranks were not traced, so the waits for them are missing")),
        ];
        all.into_iter().flatten().collect()
    }
}
