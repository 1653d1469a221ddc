//! The few things that cost most, in plain words.

use super::{Cause, Report, Style, longest_first};
use crate::{CallSite, ratio, trace::Lifecycle};
use indexmap::IndexMap;
use serde::Serialize;

const MOST: usize = 5;
/// A smaller share of the run is not worth a sentence.
const NOTABLE: f64 = 0.01;
/// With this share of a wait, one rank is to blame.
const CULPRIT: f64 = 2.0 / 3.0;

#[derive(Serialize)]
pub struct Finding {
    pub text: String,
    /// Summed over ranks or threads, and as a share of the time of all of them.
    pub seconds: f64,
    pub share: f64,
}

/// With three digits at most.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        0.0 | 0.1.. => (seconds, "s"),
        1e-3.. => (seconds * 1e3, "ms"),
        1e-6.. => (seconds * 1e6, "µs"),
        _ => (seconds * 1e9, "ns"),
    };
    format!(
        "{value:.*} {unit}",
        if value >= 99.95 || value == 0.0 {
            0
        } else if value >= 0.995 {
            1
        } else {
            2
        }
    )
}

/// The time of all that a sum is over, and the words that say so.
#[derive(Clone, Copy)]
struct Whole {
    seconds: f64,
    label: &'static str,
}

impl Whole {
    /// For a finding whose text has figures of its own.
    fn unlabelled(seconds: f64) -> Self {
        Self { seconds, label: "" }
    }
}

/// `text` is given the cost, as in "4.1 s summed over ranks, 31% of the run".
fn finding(seconds: f64, whole: Whole, text: impl FnOnce(String) -> String) -> Finding {
    let share = ratio(seconds, whole.seconds).min(1.0);
    let cost = format!("{}{}, {:.0}% of the run", duration(seconds), whole.label, 100.0 * share);
    Finding { text: text(cost), seconds, share }
}

/// What is lost comes first, and then where the rest goes.
pub fn find(report: &Report) -> Vec<Finding> {
    let [whole, in_mpi] = [report.region_sum, report.mpi_sum]
        .map(|sum| Whole { seconds: report.seconds * sum.count as f64, label: sum.label });
    let mut all: Vec<_> =
        waits(report, in_mpi).chain(idleness(report, in_mpi)).chain(interference(report, whole)).collect();
    all.retain(|finding| finding.share >= NOTABLE);
    longest_first(&mut all, |finding| finding.share);
    all.truncate(MOST);
    let (edges, others): (Vec<_>, Vec<_>) = (report.profile.regions.iter())
        .partition(|region| region.kind == Style::Mpi && Lifecycle::of(&region.name).is_some());
    let hottest = others.into_iter().find(|region| region.kind != Style::Overhead).map(|region| {
        finding(region.exclusive.seconds, whole, |_| {
            let (name, time) = (report.names.get(&region.name), duration(region.exclusive.seconds));
            let calls = if region.calls == 1 { "1 call".into() } else { format!("{} calls", region.calls) };
            let label = if region.calls == 1 { "" } else { whole.label };
            format!("{name} takes the most time by itself: {time}{label}, in {calls}")
        })
    });
    let edges = edges.iter().fold(0.0, |sum, region| sum + region.inclusive.seconds);
    let edges = finding(edges, in_mpi, |cost| format!("starting and ending MPI takes {cost}"));
    unknown_waits(report)
        .into_iter()
        .chain(all)
        .chain(hottest)
        .chain(Some(edges).filter(|edges| edges.share >= 0.1))
        .collect()
}

/// It comes first, since the other findings may then be missing the main one.
fn unknown_waits(Report { quality, .. }: &Report) -> Option<Finding> {
    let text = format!(
        "the waits in {:.0}% of the sends, receives and collectives are unknown: {} have no record of their other side",
        100.0 * quality.share_without_records,
        quality.calls_without_records
    );
    (quality.share_without_records >= 0.05).then_some(Finding { text, seconds: 0.0, share: 0.0 })
}

fn waits(report: &Report, whole: Whole) -> impl Iterator<Item = Finding> {
    report.wait_states.all().into_iter().flat_map(move |(_, state)| {
        let mut places = IndexMap::<_, Vec<&Cause>>::new();
        state
            .causes
            .iter()
            .for_each(|cause| places.entry((&cause.call_path, &cause.call_site)).or_default().push(cause));
        places.into_values().flat_map(move |causes| waits_at(report, whole, &causes))
    })
}

/// `causes` are the ranks that come late to one place, the costliest first. A rank is named with its own part alone.
fn waits_at(report: &Report, whole: Whole, causes: &[&Cause]) -> Vec<Finding> {
    let (mut findings, mut rest) = (vec![], causes);
    while let [first, later @ ..] = rest {
        let (name, place) = (&report.processes[first.rank as usize].name, place(report, first));
        let seconds: f64 = rest.iter().map(|cause| cause.seconds).sum();
        if later.is_empty() || ratio(first.seconds, seconds) >= CULPRIT {
            let call = waiting_in(&rest[..1]);
            findings.push(finding(first.seconds, whole, |cost| {
                format!("{name} arrives late at {place}: the others wait{call} {cost}")
            }));
            rest = later;
        } else {
            let (ranks, call) = (if findings.is_empty() { "ranks" } else { "other ranks" }, waiting_in(rest));
            let part = duration(first.seconds);
            findings.push(finding(seconds, whole, |cost| {
                format!(
                    "{ranks} arrive late at {place} by turns: the waits{call} take {cost}; {name} causes {part} of that"
                )
            }));
            break;
        }
    }
    findings
}

/// Empty if the others wait in the same call as the late ranks come to.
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
    let (call, outer) = (names.next().unwrap_or_default(), names.next());
    let site = cause.call_site.as_deref().map(CallSite::parse);
    let line = site.and_then(|site| site.source).map(|source| format!(" ({source})"));
    let caller = site.filter(|site| outer.is_none() || site.offset.is_empty());
    let under = caller.map(|site| report.names.get(site.function) + site.offset).or(outer);
    format!("{call}{}{}", under.map(|name| format!(" under {name}")).unwrap_or_default(), line.unwrap_or_default())
}

fn idleness(report: &Report, in_mpi: Whole) -> impl Iterator<Item = Finding> {
    let idle = report.tasks.as_ref().map(|tasks| {
        let (whole, [area, chain]) = (
            tasks.span_seconds * tasks.workers.len() as f64,
            [tasks.area_bound_seconds, tasks.critical_path_bound_seconds],
        );
        let why = match chain > area {
            true => format!(
                "the longest chain of dependencies alone takes {}, so more workers would not help",
                duration(chain)
            ),
            false => format!("evenly shared, the work would take {}", duration(area)),
        };
        let (share, span) = (100.0 * tasks.idle_share, duration(tasks.span_seconds));
        finding(tasks.idle_share * whole, Whole::unlabelled(whole), |_| {
            format!("the workers are idle for {share:.0}% of the {span} that the tasks span; {why}")
        })
    });
    let outliers = report.tasks.as_ref().and_then(|tasks| {
        let (worst, seconds) = (tasks.outliers.first()?, tasks.outliers.iter().map(|task| task.seconds).sum());
        Some(finding(seconds, Whole::unlabelled(tasks.span_seconds * tasks.workers.len() as f64), |_| {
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
    let (refused, granted) = steals().fold((0, 0), |sum, own| (sum.0 + own.refused, sum.1 + own.granted));
    let in_vain = steals().fold(0.0, |sum, own| sum + own.latency_seconds * own.refused as f64);
    let in_vain = finding(in_vain, in_mpi, |cost| {
        format!("{refused} of {} attempts to steal work are refused: the thieves wait {cost}", refused + granted)
    });
    idle.into_iter().chain(outliers).chain([in_vain])
}

fn interference(report: &Report, whole: Whole) -> impl Iterator<Item = Finding> {
    let preempted = report.preemption.as_ref().and_then(|all| {
        let worst = all.locations.first()?;
        // Any number of threads may be waiting for a processor, so only one thread's time is a share of the run.
        Some(finding(all.seconds, whole, |_| {
            let (sum, own) = (duration(all.seconds), duration(worst.seconds));
            format!(
                "threads are kept off their processors for {sum} summed over threads; {} the longest, for {own}, {:.0}% of the run",
                worst.location,
                100.0 * ratio(worst.seconds, report.seconds)
            )
        }))
    });
    let collection = report.profile.regions.iter().find(|region| region.name == "garbage collection");
    let collection = collection
        .map(|region| finding(region.inclusive.seconds, whole, |cost| format!("garbage collection takes {cost}")));
    let overhead = report.quality.overhead.filter(|&share| share > 0.05).map(|share| {
        finding(share * whole.seconds, whole, |_| {
            format!(
                "tracing itself takes about {:.0}% of the busiest process's time, so short calls look too long",
                100.0 * share
            )
        })
    });
    let flushes = finding(report.quality.flush_seconds, whole, |cost| {
        format!("the tracer stops to write its buffers for {cost}")
    });
    preempted.into_iter().chain(collection).chain(overhead).chain([flushes])
}
