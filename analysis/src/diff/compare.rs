//! Finds the changes from the first run to the last.

use super::{
    noise::Noise,
    run::{Run, Time, Times},
};
use crate::units::{longest_first, ratio};
use serde::Serialize;
use std::collections::BTreeSet;

/// Changes below this share of all threads' time are not listed.
const MIN_SHARE: f64 = 0.005;
/// Waits are differences of large times, so they must change by this share of themselves, and this of all time.
const MIN_WAIT_CHANGE: f64 = 0.3;
const MIN_WAIT_SHARE: f64 = 0.03;
const MIN_TRAFFIC_CHANGE: f64 = 0.01;

#[derive(Serialize)]
pub struct Diff {
    pub runs: Vec<Run>,
    /// How much longer the last run takes than the first, as a share of the first.
    pub slowdown: f64,
    pub common_factor: f64,
    pub changes: Vec<Change>,
    pub waits: Vec<WaitChange>,
    pub traffic: Option<TrafficChange>,
    pub warnings: Vec<String>,
}

/// The lists have an entry for each run. Times are summed over threads.
#[derive(Serialize)]
pub struct Change {
    pub function: String,
    /// Beyond what the common factor explains. It is negative if the function has got faster.
    pub seconds: f64,
    pub noise_seconds: f64,
    pub times: Vec<f64>,
    pub calls: Vec<Option<u64>>,
}

#[derive(Serialize)]
pub struct WaitChange {
    pub kind: &'static str,
    pub waiting_in: String,
    pub seconds: f64,
    pub times: Vec<f64>,
}

#[derive(Serialize)]
pub struct TrafficChange {
    pub messages: Vec<u64>,
    pub bytes: Vec<u64>,
}

/// MPI calls are timed exactly. Other functions come from the samples if all runs have some, and else from the regions.
fn times(run: &Run, uses_samples: bool) -> Times {
    let regions = &run.figures.regions;
    let Some(sampled) = run.figures.sampled.as_ref().filter(|_| uses_samples) else { return regions.clone() };
    let with_calls = |(name, time): (&String, &Time)| {
        (name.clone(), Time { calls: regions.get(name).and_then(|it| it.calls), ..*time })
    };
    sampled.iter().map(with_calls).chain(regions.clone().into_iter().filter(|(_, time)| time.is_mpi)).collect()
}

impl Diff {
    /// `None` without runs.
    pub fn of(runs: Vec<Run>) -> Option<Self> {
        let uses_samples = runs.iter().all(|run| run.figures.sampled.is_some());
        let all: Vec<_> = runs.iter().map(|run| times(run, uses_samples)).collect();
        let (first, last, before, after) = (runs.first()?, runs.last()?, all.first()?, all.last()?);
        let noise = Noise::between(before, after, last.ranks.max(1) as f64 / first.ranks.max(1) as f64);
        let total = |(run, times): (&Run, &Times)| {
            times.values().map(|time| time.seconds).chain(run.figures.waits.values().map(|wait| wait.0)).sum::<f64>()
        };
        let total = total((first, before)).max(total((last, after)));

        let change = |name: &String| {
            let own: Vec<_> = all.iter().map(|times| times.get(name).copied().unwrap_or_default()).collect();
            let (seconds, noise_seconds) = noise.change(own[0], own[own.len() - 1]);
            let (times, calls) = own.iter().map(|time| (time.seconds, time.calls)).unzip();
            (seconds.abs() > noise_seconds.max(MIN_SHARE * total)).then(|| Change {
                function: name.clone(),
                seconds,
                noise_seconds,
                times,
                calls,
            })
        };
        let mut changes: Vec<_> =
            before.keys().chain(after.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(change).collect();
        longest_first(&mut changes, |change| change.seconds.abs());

        let wait = |&kind: &&'static str| {
            let [(one, its), (other, call)] = [first, last].map(|run| run.figures.waits[kind].clone());
            let (seconds, times) =
                (other - noise.factor * one, runs.iter().map(|run| run.figures.waits[kind].0).collect());
            let is_change = seconds.abs() > (MIN_WAIT_CHANGE * other.max(one)).max(MIN_WAIT_SHARE * total);
            is_change.then_some(WaitChange { kind, waiting_in: if seconds > 0.0 { call } else { its }, seconds, times })
        };
        let mut waits: Vec<_> = first.figures.waits.keys().filter_map(wait).collect();
        longest_first(&mut waits, |wait| wait.seconds.abs());

        let (messages, bytes): (Vec<_>, Vec<_>) =
            runs.iter().map(|run| (run.figures.messages, run.figures.bytes)).unzip();
        let differs = |all: &[u64]| all[0].abs_diff(all[all.len() - 1]) as f64 > MIN_TRAFFIC_CHANGE * all[0] as f64;
        let traffic = (differs(&messages) || differs(&bytes)).then_some(TrafficChange { messages, bytes });

        let mut warnings: Vec<_> = runs
            .iter()
            .flat_map(|run| run.figures.warnings.iter().map(|it| format!("{}: {it}", run.archive)))
            .collect();
        if !uses_samples {
            warnings.push("not all archives have samples, so only traced regions are compared".into());
        }
        let (slowdown, common_factor) = (ratio(last.seconds - first.seconds, first.seconds), noise.factor);
        Some(Self { runs, slowdown, common_factor, changes, waits, traffic, warnings })
    }
}
