//! The peak and the last value of each location's counters.

use crate::analysis::Analysis;
use serde::Serialize;

/// The metric that says which processor a thread runs on. It comes with every `--sched` recording, and its peak means
/// nothing.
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

pub fn compute(Analysis { trace, .. }: &Analysis) -> Vec<Counter> {
    let all = trace
        .selected()
        .flat_map(|(location, summary)| summary.counters.iter().map(move |counter| (location, counter)));
    let all = all.map(|(location, (&counter, series))| {
        let counter = &trace.definitions.counters[counter as usize];
        let rank = trace.process(location);
        let name = counter.name.clone();
        let unit = counter.unit.clone();
        let location = trace.definitions.location_name(location);
        Counter { name, unit, rank, location, samples: series.count, peak: series.peak, last: series.last }
    });
    all.filter(|counter| counter.name != PROCESSOR).collect()
}
