//! Chooses the few problems that cost most, and words each as a sentence. Findings are derived from the report's
//! sections, not from the trace.

use super::{
    finding::Finding,
    sections::{Cause, Report},
};
use crate::{
    names::CallSite,
    trace::{Lifecycle, RegionKind},
    units::{duration, longest_first, ratio},
};
use indexmap::IndexMap;

const MAX_FINDINGS: usize = 5;
/// A finding that costs a smaller share of the run is left out.
const MIN_SHARE: f64 = 0.01;
/// A rank that causes this share of the waits at a call gets a finding of its own.
const DOMINANT_SHARE: f64 = 2.0 / 3.0;

/// The total time of the ranks or threads that a cost is summed over, and the label that says so.
#[derive(Clone, Copy)]
struct TotalTime {
    seconds: f64,
    label: &'static str,
}

impl TotalTime {
    /// For a finding whose text does not use the formatted cost.
    fn unlabelled(seconds: f64) -> Self {
        Self { seconds, label: "" }
    }
}

/// `text` receives the formatted cost, such as "4.1 s summed over ranks, 31% of the run".
fn finding(seconds: f64, total: TotalTime, text: impl FnOnce(String) -> String) -> Finding {
    let share = ratio(seconds, total.seconds).min(1.0);
    let cost = format!("{}{}, {:.0}% of the run", duration(seconds), total.label, 100.0 * share);
    Finding { text: text(cost), seconds, share }
}

/// Findings about wasted time come first, the costliest at the top. Then follow the region with the most exclusive
/// time, and the cost of starting and ending MPI.
pub fn find(report: &Report) -> Vec<Finding> {
    let [total, in_mpi] = [report.region_sum, report.mpi_sum]
        .map(|sum| TotalTime { seconds: report.seconds * sum.count as f64, label: sum.label });
    // To add a kind of finding, chain it here. It is then ranked by its share.
    let mut all: Vec<_> =
        waits(report, in_mpi).chain(idleness(report, in_mpi)).chain(interference(report, total)).collect();
    all.retain(|finding| finding.share >= MIN_SHARE);
    longest_first(&mut all, |finding| finding.share);
    all.truncate(MAX_FINDINGS);
    let (start_and_end, others): (Vec<_>, Vec<_>) = (report.profile.regions.iter())
        .partition(|region| region.kind == RegionKind::Mpi && Lifecycle::of(&region.name).is_some());
    let hottest = others.into_iter().find(|region| region.kind != RegionKind::Overhead).map(|region| {
        finding(region.exclusive.seconds, total, |_| {
            let name = report.names.get(&region.name);
            let time = duration(region.exclusive.seconds);
            let calls = if region.calls == 1 { "1 call".into() } else { format!("{} calls", region.calls) };
            let label = if region.calls == 1 { "" } else { total.label };
            format!("{name} takes the most time by itself: {time}{label}, in {calls}")
        })
    });
    let start_and_end = start_and_end.iter().fold(0.0, |sum, region| sum + region.inclusive.seconds);
    let start_and_end = finding(start_and_end, in_mpi, |cost| format!("starting and ending MPI takes {cost}"));
    unknown_waits(report)
        .into_iter()
        .chain(all)
        .chain(hottest)
        .chain(Some(start_and_end).filter(|start_and_end| start_and_end.share >= 0.1))
        .collect()
}

/// Warns that many waits are unknown. This goes first, because the other findings may then miss the main problem.
fn unknown_waits(Report { quality, .. }: &Report) -> Option<Finding> {
    let text = format!(
        "the waits in {:.0}% of the sends, receives and collectives are unknown: {} have no record of their other side",
        100.0 * quality.share_without_records,
        quality.calls_without_records
    );
    (quality.share_without_records >= 0.05).then_some(Finding { text, seconds: 0.0, share: 0.0 })
}

fn waits(report: &Report, total: TotalTime) -> impl Iterator<Item = Finding> {
    report.wait_states.all().into_iter().flat_map(move |(_, state)| {
        let mut places = IndexMap::<_, Vec<&Cause>>::new();
        state
            .causes
            .iter()
            .for_each(|cause| places.entry((&cause.call_path, &cause.call_site)).or_default().push(cause));
        places.into_values().flat_map(move |causes| waits_at(report, total, &causes))
    })
}

/// `causes` are the ranks that arrive late at one call, the costliest first. A rank that is named is charged only with
/// the waits that it caused.
fn waits_at(report: &Report, total: TotalTime, causes: &[&Cause]) -> Vec<Finding> {
    let (mut findings, mut rest) = (vec![], causes);
    while let [first, later @ ..] = rest {
        let name = &report.processes[first.rank as usize].name;
        let place = place(report, first);
        let seconds: f64 = rest.iter().map(|cause| cause.seconds).sum();
        if later.is_empty() || ratio(first.seconds, seconds) >= DOMINANT_SHARE {
            let call = waiting_in(&rest[..1]);
            findings.push(finding(first.seconds, total, |cost| {
                format!("{name} arrives late at {place}: the others wait{call} {cost}")
            }));
            rest = later;
        } else {
            let ranks = if findings.is_empty() { "ranks" } else { "other ranks" };
            let call = waiting_in(rest);
            let part = duration(first.seconds);
            findings.push(finding(seconds, total, |cost| {
                format!(
                    "{ranks} arrive late at {place} by turns: the waits{call} take {cost}; {name} causes {part} of that"
                )
            }));
            break;
        }
    }
    findings
}

/// Names the call in which the other ranks wait, such as " in MPI_Recv". Empty if it is the call that the late ranks
/// arrive at.
fn waiting_in(causes: &[&Cause]) -> String {
    let call = &causes[0].waiting_in;
    match causes.iter().all(|cause| cause.is_one_call && cause.waiting_in == *call) {
        true if causes[0].call_path.last() == Some(call) => String::new(),
        true => format!(" in {call}"),
        false => format!(" in {call} and other calls"),
    }
}

/// Such as "MPI_Allreduce under solve (grid.c:12)".
fn place(report: &Report, cause: &Cause) -> String {
    let mut names = cause.call_path.iter().rev().map(|name| report.names.get(name));
    let call = names.next().unwrap_or_default();
    let outer = names.next();
    let site = cause.call_site.as_deref().map(CallSite::parse);
    let line = site.and_then(|site| site.source).map(|source| format!(" ({source})"));
    let caller = site.filter(|site| outer.is_none() || site.offset.is_empty());
    let under = caller.map(|site| report.names.get(site.function) + site.offset).or(outer);
    format!("{call}{}{}", under.map(|name| format!(" under {name}")).unwrap_or_default(), line.unwrap_or_default())
}

fn idleness(report: &Report, in_mpi: TotalTime) -> impl Iterator<Item = Finding> {
    let idle = report.tasks.as_ref().map(|tasks| {
        let total = tasks.span_seconds * tasks.workers.len() as f64;
        let [area, chain] = [tasks.area_bound_seconds, tasks.critical_path_bound_seconds];
        let why = match chain > area {
            true => format!(
                "the longest chain of dependencies alone takes {}, so more workers would not help",
                duration(chain)
            ),
            false => format!("evenly shared, the work would take {}", duration(area)),
        };
        let share = 100.0 * tasks.idle_share;
        let span = duration(tasks.span_seconds);
        finding(tasks.idle_share * total, TotalTime::unlabelled(total), |_| {
            format!("the workers are idle for {share:.0}% of the {span} that the tasks span; {why}")
        })
    });
    let outliers = report.tasks.as_ref().and_then(|tasks| {
        let worst = tasks.outliers.first()?;
        let seconds = tasks.outliers.iter().map(|task| task.seconds).sum();
        Some(finding(seconds, TotalTime::unlabelled(tasks.span_seconds * tasks.workers.len() as f64), |_| {
            format!(
                "the time is unusually long for its kind in {} of {} tasks, the longest being {} (task {}) at {}",
                tasks.outliers.len(),
                tasks.count,
                report.names.get(&worst.name),
                worst.id,
                duration(worst.seconds)
            )
        }))
    });
    let steals = || report.message_kinds.iter().filter_map(|kinds| kinds.steals.as_ref());
    let (refused, granted) = steals().fold((0, 0), |sum, steals| (sum.0 + steals.refused, sum.1 + steals.granted));
    let refusals = steals().fold(0.0, |sum, steals| sum + steals.latency_seconds * steals.refused as f64);
    let refusals = finding(refusals, in_mpi, |cost| {
        format!("{refused} of {} attempts to steal work are refused: the thieves wait {cost}", refused + granted)
    });
    idle.into_iter().chain(outliers).chain([refusals])
}

fn interference(report: &Report, total: TotalTime) -> impl Iterator<Item = Finding> {
    let preempted = report.preemption.as_ref().and_then(|all| {
        let worst = all.locations.first()?;
        // Any number of threads may wait for a processor at once, so the text gives a share of the run only for a
        // single thread.
        Some(finding(all.seconds, total, |_| {
            let sum = duration(all.seconds);
            let longest = duration(worst.seconds);
            format!(
                "threads are kept off their processors for {sum} summed over threads; {} the longest, for {longest}, {:.0}% of the run",
                worst.location,
                100.0 * ratio(worst.seconds, report.seconds)
            )
        }))
    });
    let collection = report.profile.regions.iter().find(|region| region.name == "garbage collection");
    let collection = collection
        .map(|region| finding(region.inclusive.seconds, total, |cost| format!("garbage collection takes {cost}")));
    let overhead = report.quality.overhead.filter(|&share| share > 0.05).map(|share| {
        finding(share * total.seconds, total, |_| {
            format!(
                "tracing itself takes about {:.0}% of the busiest process's time, so short calls look too long",
                100.0 * share
            )
        })
    });
    let flushes = finding(report.quality.flush_seconds, total, |cost| {
        format!("the tracer stops to write its buffers for {cost}")
    });
    preempted.into_iter().chain(collection).chain(overhead).chain([flushes])
}
