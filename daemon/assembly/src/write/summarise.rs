//! Adds up what was written.

use super::{Job, fates, process::Written, refs::Refs};
use crate::{CallTotal, Loss, Preemption, Summary, replay::Insight, tree::Thread};
use indexmap::IndexSet;
use rtrace_spool::Fact;
use std::{cmp::Reverse, time::Duration};

const BEARABLE_OVERHEAD: f64 = 0.05;
const OPAQUE: &str = "this build of MPI keeps its objects where rtrace cannot find them, so only predefined \
                      communicators and datatypes give records";

impl Job<'_> {
    /// The time of the archive's first event.
    pub(super) fn start(&self) -> u64 {
        let (tree, groups) = (&self.source.tree, self.locations.groups.iter());
        groups.filter_map(|group| Some(tree.process(group.process?).born)).min().unwrap_or(tree.started)
    }
}

pub fn summarise(job: &Job<'_>, refs: &Refs, written: &[Written]) -> Summary {
    let (tree, groups) = (&job.source.tree, &job.locations.groups);
    let is_attached = tree.is_attached();
    let survivors = tree
        .processes
        .iter()
        .filter(|process| process.ended.is_none() && process.left.is_none() && tree.is_whole && !is_attached);
    let mut summary = Summary {
        ranks: job.worlds.members().len(),
        processes: groups.len(),
        calls: refs
            .regions
            .iter()
            .map(|region| CallTotal { name: region.name.clone(), ..CallTotal::default() })
            .collect(),
        overhead: overhead(job),
        survivors: survivors.map(|process| (tree.program(process.index).name().into(), process.pid)).collect(),
        warnings: [warnings(job), job.source.languages.complaints(&refs.scripts.seen)].concat(),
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
            if job.source.spool.has_absences() && summary.preemption.as_ref().is_none_or(|longest| longest.time < time)
            {
                summary.preemption = Some(Preemption { location: location(), time });
            }
        }
    }
    let functions = &job.source.functions;
    let after = |time: u64| Duration::from_nanos(time.saturating_sub(start));
    summary.over_budget = functions.dropped.iter().map(|(&id, &time)| (after(time), functions.name(id))).collect();
    summary.over_budget.sort();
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
    let measured = job.source.spool.facts.iter().find_map(|fact| match *fact {
        Fact::Cost { trap, step } => Some((trap as f64, step as f64)),
        _ => None,
    });
    let (trap, step) = measured.or(is_fast(job).then_some((0.0, 0.0)))?;
    // Measured against the process, since a thread that lives for a few calls does little else.
    let shares = tree.processes.iter().flat_map(|process| {
        let life = process.ended.map_or(tree.stopped, |(time, _)| time).saturating_sub(process.born).max(1) as f64;
        process.threads.iter().map(move |Thread { probed, fed, .. }| {
            let in_process: f64 = fed.iter().map(|feed| feed.cost as f64).sum();
            (probed.tally.traps as f64 * trap + probed.tally.steps as f64 * step + in_process) / life
        })
    });
    Some(shares.fold(0.0, f64::max).min(1.0))
}

fn is_fast(job: &Job<'_>) -> bool {
    job.source.spool.facts.iter().any(|fact| matches!(fact, Fact::Feed { .. }))
}

fn warnings(job: &Job<'_>) -> Vec<String> {
    let recorded = job.source.spool.facts.iter().filter_map(|fact| match fact {
        Fact::Warning { text } => Some(text.clone()),
        _ => None,
    });
    let untraced = job.worlds.members().filter(|&member| job.worlds.process(member).is_none()).count();
    let has_opaque_library =
        job.surveys.iter().any(|survey| survey.objects.init.is_some_and(|init| init.insight == Insight::Arguments));
    let why_untraced = if job.source.tree.is_attached() {
        "were not among the processes named"
    } else {
        "ran on another host or never finished MPI_Init"
    };
    let found = [
        (!job.source.tree.is_whole)
            .then(|| "the recording was cut short, so the archive ends before the job did".into()),
        (untraced > 0)
            .then(|| format!("{untraced} of {} ranks {why_untraced}, and are empty", job.worlds.members().len())),
        has_opaque_library.then(|| OPAQUE.into()),
    ];
    recorded.chain(found.into_iter().flatten()).collect::<IndexSet<_>>().into_iter().collect()
}
