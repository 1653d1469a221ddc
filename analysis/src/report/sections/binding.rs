//! The time for which threads had work and no processor, by the set of processors that they may use.

use crate::{
    analysis::Analysis,
    units::{longest_first, seconds},
};
use indexmap::IndexMap;
use serde::Serialize;

/// A thread is busy if it runs, or wants to, for this share of its life.
const BUSY_SHARE: f64 = 0.2;

/// The threads on one host that may use the same processors.
#[derive(Serialize)]
pub struct Binding {
    pub node: String,
    /// Such as `0-3,8`.
    pub processors: String,
    pub processor_count: u64,
    pub host_processors: u64,
    pub busy_threads: u64,
    /// Waits inside MPI calls and OpenMP's barriers are left out, since the threads would not have worked then.
    pub preempted_seconds: f64,
}

pub fn compute(Analysis { trace, usage, .. }: &Analysis) -> Vec<Binding> {
    let mut sets = IndexMap::<_, Binding>::new();
    for (number, _) in trace.selected() {
        let location = &trace.definitions.locations[number as usize];
        let (node, scheduling) = (&trace.definitions.processes[location.process as usize].node, &location.scheduling);
        if scheduling.processors.is_empty() {
            continue;
        }
        let set = sets.entry((node, &scheduling.processors)).or_insert_with(|| Binding {
            node: node.clone(),
            processors: scheduling.processors.clone(),
            processor_count: count(&scheduling.processors),
            host_processors: scheduling.host_processors,
            busy_threads: 0,
            preempted_seconds: 0.0,
        });
        let life = seconds(trace.summaries[number as usize].whole_length);
        set.busy_threads +=
            u64::from((scheduling.running as f64 + scheduling.run_queue as f64) / 1e9 >= BUSY_SHARE * life);
        let work = usage[number as usize].samples.iter().filter(|(key, _)| key.is_work);
        set.preempted_seconds +=
            work.map(|(_, sum)| seconds(sum.worked - sum.length)).fold(0.0, |sum, more| sum + more);
    }
    let mut all: Vec<_> = sets.into_values().collect();
    longest_first(&mut all, |set| set.preempted_seconds);
    all
}

fn count(list: &str) -> u64 {
    let length = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(u64::from(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    list.split(',').filter_map(length).sum()
}
