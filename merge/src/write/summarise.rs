//! Adds up what was written.

use super::{Job, fates, process::Written, refs::Refs, warnings};
use crate::{
    CallTotal, Loss, Preemption, Summary,
    hosts::{self, Host},
    tree::Thread,
};
use indexmap::IndexSet;
use rtrace_spool::Metadata;
use std::{cmp::Reverse, time::Duration};

const BEARABLE_OVERHEAD: f64 = 0.05;

impl Job<'_> {
    /// The time of the archive's first event.
    pub(super) fn start(&self) -> u64 {
        let (tree, groups) = (&self.source.tree, self.locations.groups.iter());
        let creations = groups
            .filter_map(|group| group.process)
            .map(|index| tree.process(index))
            .flat_map(|process| process.threads.iter().map(|thread| self.clocks.global(process.host, thread.born)));
        creations.min().unwrap_or(self.clocks.global(0, self.source.hosts[0].started))
    }
}

pub fn summarise(job: &Job<'_>, refs: &Refs, written: &[Written]) -> Summary {
    let (tree, groups) = (&job.source.tree, &job.locations.groups);
    let is_attached = tree.is_attached();
    let survivors = tree.processes.iter().filter(|process| {
        process.ended.is_none() && process.left.is_none() && tree.recording(process).is_whole && !is_attached
    });
    let mut summary = Summary {
        ranks: job.worlds.members().len(),
        processes: groups.len(),
        is_partial: job.source.hosts[0].job.is_some()
            && !is_attached
            && groups.iter().any(|group| group.process.is_none())
            || !hosts::missing(&job.source.hosts).is_empty(),
        hosts: job.source.hosts.iter().map(|host| &host.name).collect::<IndexSet<_>>().len(),
        clock_uncertainty: job.clocks.uncertainty.map(Duration::from_nanos),
        calls: refs
            .regions
            .iter()
            .map(|region| CallTotal { name: region.name.clone(), ..CallTotal::default() })
            .collect(),
        overhead: overhead(job),
        survivors: survivors.map(|process| (tree.program(process.index).name().into(), process.pid)).collect(),
        warnings: [warnings::all(job), job.source.languages.complaints(&refs.scripts.seen)].concat(),
        stuck: fates::stuck(job, written),
        deaths: fates::deaths(job),
        ..Summary::default()
    };
    let start = job.start();
    for (group, written) in groups.iter().zip(written) {
        summary.dropped += written.dropped;
        summary.escaped_calls += written.escaped_calls;
        summary.inferred_ends += written.counts.inferred_ends;
        summary.misnested += written.counts.misnested;
        summary.migrations += written.migrations;
        for (region, own) in &written.counts.regions {
            let total = &mut summary.calls[region.0 as usize];
            (total.count, total.time) = (total.count + own.calls, total.time + Duration::from_nanos(own.time));
        }
        for (nth, totals) in written.locations.iter().enumerate() {
            summary.events += totals.events;
            summary.duration = summary.duration.max(Duration::from_nanos(totals.ended.saturating_sub(start)));
            let location = || group.location_name(nth);
            summary.losses.extend((totals.lost > 0).then(|| Loss { location: location(), events: totals.lost }));
            let time = Duration::from_nanos(totals.preempted);
            if job.source.has_off_cpu() && summary.preemption.as_ref().is_none_or(|longest| longest.time < time) {
                summary.preemption = Some(Preemption { location: location(), time });
            }
        }
    }
    for (nth, Host { functions, .. }) in job.source.hosts.iter().enumerate() {
        let after = |time: u64| Duration::from_nanos(job.clocks.global(nth, time).saturating_sub(start));
        summary.over_budget.extend(functions.dropped.iter().map(|(&id, &time)| (after(time), functions.name(id))));
    }
    summary.over_budget.sort();
    let mut named = IndexSet::new();
    summary.over_budget.retain(|(_, name)| named.insert(name.clone()));
    summary.calls.retain(|total| total.count > 0);
    let (mpi, others): (Vec<_>, Vec<_>) = summary.calls.iter().partition(|total| total.name.starts_with("MPI_"));
    let [mpi, others] = [mpi, others].map(|all| all.iter().map(|total| total.count).fold(0, u64::saturating_add));
    summary.would_gain_from_fast =
        !is_attached && !is_fast(job) && mpi > others && summary.overhead > Some(BEARABLE_OVERHEAD);
    summary.calls.sort_by_key(|total| Reverse(total.time));
    summary
}

fn overhead(job: &Job<'_>) -> Option<f64> {
    let tree = &job.source.tree;
    let measured = job.source.metadata().find_map(|metadata| match *metadata {
        Metadata::Cost { trap, step } => Some((trap as f64, step as f64)),
        _ => None,
    });
    let (trap, step) = measured.or(is_fast(job).then_some((0.0, 0.0)))?;
    // Measured against the process, since a thread that lives for a few calls does little else.
    let shares = tree.processes.iter().flat_map(|process| {
        let life =
            process.ended.map_or(tree.recording(process).stopped, |(time, _)| time).saturating_sub(process.born).max(1)
                as f64;
        process.threads.iter().map(move |Thread { probed, fed, .. }| {
            let in_process: f64 = fed.iter().map(|thread_buffer| thread_buffer.cost as f64).sum();
            (probed.tally.traps as f64 * trap + probed.tally.steps as f64 * step + in_process) / life
        })
    });
    Some(shares.fold(0.0, f64::max).min(1.0))
}

fn is_fast(job: &Job<'_>) -> bool {
    job.source.metadata().any(|metadata| matches!(metadata, Metadata::ThreadBuffer { .. }))
}
