//! Adds up what was written, and collects the warnings.

use super::overhead::overhead;
use crate::{
    hosts,
    job::Job,
    output::{ProcessTotals, Registry},
    source::Source,
    summary::{CallTotal, Loss, Summary, list},
};
use indexmap::IndexSet;
use rtrace_spool::Metadata;
use std::{cmp::Reverse, time::Duration};

/// Above this share of the time in probes, the preloaded library is suggested.
const HIGH_OVERHEAD: f64 = 0.05;

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, which a process brings upon itself.
const FAULTS: [i32; 5] = [4, 6, 7, 8, 11];

pub fn summarise(job: &Job<'_>, sources: &impl Source, registry: &Registry, totals: &[ProcessTotals]) -> Summary {
    let (tree, groups) = (&job.input.tree, &job.locations.groups);
    let is_attached = tree.is_attached();
    let survivors = tree.processes.iter().filter(|process| {
        // A recording without any process has an empty one with pid 0, since an archive needs a location.
        process.pid != 0
            && process.ended.is_none()
            && process.left.is_none()
            && tree.recording(process).is_whole
            && !is_attached
    });
    let [with_stalls, in_probes] = [true, false].map(|counts_stalls| overhead(job, counts_stalls));
    let mut summary = Summary {
        ranks: job.worlds.members().len(),
        processes: groups.len(),
        locations: groups.iter().map(|group| group.threads.len()).sum(),
        is_partial: job.input.hosts[0].job.is_some()
            && !is_attached
            && groups.iter().any(|group| group.process.is_none())
            || !hosts::missing(&job.input.hosts).is_empty(),
        hosts: job.input.hosts.iter().map(|host| &host.name).collect::<IndexSet<_>>().len(),
        clock_uncertainty: job.clocks.uncertainty.map(Duration::from_nanos),
        calls: registry
            .regions
            .iter()
            .map(|region| CallTotal { name: region.name.clone(), ..CallTotal::default() })
            .collect(),
        overhead: with_stalls,
        stalls: with_stalls.zip(in_probes).map_or(0.0, |(all, part)| all - part),
        survivors: survivors.map(|process| (tree.program(process.index).name().into(), process.pid)).collect(),
        warnings: warnings(job),
        ..Summary::default()
    };
    let start = job.start();
    let expired = job.input.hosts.iter().filter_map(|host| host.since().checked_sub(host.started));
    summary.expired = expired.max().map(Duration::from_nanos);
    for (group, process) in groups.iter().zip(totals) {
        summary.inferred_ends += process.counts.inferred_ends;
        summary.misnested += process.counts.misnested;
        for (region, own) in &process.counts.regions {
            let total = &mut summary.calls[region.0 as usize];
            (total.count, total.time) = (total.count + own.calls, total.time + Duration::from_nanos(own.time));
        }
        for (nth, totals) in process.locations.iter().enumerate() {
            summary.events += totals.events;
            summary.duration = summary.duration.max(Duration::from_nanos(totals.ended.saturating_sub(start)));
            let location = || group.location_name(nth);
            summary.losses.extend((totals.lost > 0).then(|| Loss { location: location(), events: totals.lost }));
        }
    }
    summary.calls.retain(|total| total.count > 0);
    let (mpi, others): (Vec<_>, Vec<_>) = summary.calls.iter().partition(|total| total.name.starts_with("MPI_"));
    let [mpi, others] = [mpi, others].map(|all| all.iter().map(|total| total.count).fold(0, u64::saturating_add));
    summary.would_gain_from_fast = !is_attached && !is_fast(job) && mpi > others && in_probes > Some(HIGH_OVERHEAD);
    summary.calls.sort_by_key(|total| Reverse(total.time));
    sources.report(job, &mut summary);
    let finalized = summary.calls.iter().find(|total| total.name == "MPI_Finalize").map_or(0, |total| total.count);
    let has_crashed = summary.deaths.first().is_some_and(|(_, signal)| signal.is_none_or(|it| FAULTS.contains(&it)));
    if !is_attached && (finalized < summary.ranks as u64 || !summary.deaths.is_empty()) {
        summary.hang = job
            .input
            .hosts
            .iter()
            .zip(&tree.recordings)
            .filter_map(|(host, own)| last_hang(host, own.stopped, has_crashed))
            .collect();
    }
    summary.warnings = summary.warnings.drain(..).collect::<IndexSet<_>>().into_iter().collect();
    summary
}

/// A job that is being ended from outside may seem to make progress, such as in its signal handlers.
fn last_hang(host: &hosts::Host, stopped: u64, has_crashed: bool) -> Option<serde_json::Value> {
    const ENDING: u64 = 3_000_000_000;
    let last = host.spool.metadata.iter().rev().find_map(|entry| match entry {
        Metadata::Hang { time, job } => {
            (job.is_some() || has_crashed || time.saturating_add(ENDING) < stopped).then_some(job)
        }
        _ => None,
    });
    last?.clone()
}

/// The recorder's warnings, and those about spools that are cut short or missing.
fn warnings(job: &Job<'_>) -> Vec<String> {
    let hosts = &job.input.hosts;
    let recorded = job.input.metadata().filter_map(|entry| match entry {
        Metadata::Warning { text } => Some(text.clone()),
        _ => None,
    });
    let cut: Vec<_> = hosts
        .iter()
        .zip(&job.input.tree.recordings)
        .filter(|(_, own)| !own.is_whole && !job.input.is_snapshot)
        .map(|(host, _)| &host.name)
        .collect();
    let place = if hosts.len() > 1 { format!(" on {}", list(&cut)) } else { String::new() };
    let missing = hosts::missing(hosts);
    let found = [
        (!cut.is_empty())
            .then(|| format!("the recording{place} was cut short, so the archive ends before the job did")),
        (!missing.is_empty()).then(|| format!("the archive is partial: there is no spool from {}", list(missing))),
    ];
    recorded.chain(found.into_iter().flatten()).collect()
}

fn is_fast(job: &Job<'_>) -> bool {
    job.input.metadata().any(|metadata| matches!(metadata, Metadata::ThreadBuffer { .. }))
}
