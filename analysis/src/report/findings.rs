//! The few things that cost most, in plain words.

use super::{Cause, Report, Style, longest_first};
use crate::ratio;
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
    /// Summed over processes, and as a share of the time of all.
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

/// `text` is given the cost, as in "4.1 s, 31% of the run".
fn finding(seconds: f64, whole: f64, text: impl FnOnce(String) -> String) -> Finding {
    let share = ratio(seconds, whole);
    Finding { text: text(format!("{}, {:.0}% of the run", duration(seconds), 100.0 * share)), seconds, share }
}

/// What is lost comes first, and then where the rest goes.
pub fn find(report: &Report) -> Vec<Finding> {
    let whole = report.seconds * if report.ranks > 0 { report.ranks } else { report.processes.len() } as f64;
    let mut all: Vec<_> = waits(report, whole).chain(idleness(report)).chain(interference(report, whole)).collect();
    all.retain(|finding| finding.share >= NOTABLE);
    longest_first(&mut all, |finding| finding.share);
    all.truncate(MOST);
    let regions = &report.profile.regions;
    let is_edge = |name: &str| name.starts_with("MPI_Init") || name == "MPI_Finalize";
    let edges =
        regions.iter().filter(|region| is_edge(&region.name)).fold(0.0, |sum, region| sum + region.inclusive.seconds);
    let hottest =
        regions.iter().find(|region| !is_edge(&region.name) && region.kind != Style::Overhead).map(|region| {
            finding(region.exclusive.seconds, whole, |_| {
                let (time, calls) = (duration(region.exclusive.seconds), region.calls);
                format!(
                    "{} takes the most time by itself: {time} in {calls} {}",
                    region.name,
                    if calls == 1 { "call" } else { "calls" }
                )
            })
        });
    let edges = finding(edges, whole, |cost| format!("starting and ending MPI takes {cost}"));
    all.into_iter().chain(hottest).chain(Some(edges).filter(|edges| edges.share >= 0.1)).collect()
}

fn waits(report: &Report, whole: f64) -> impl Iterator<Item = Finding> {
    report.wait_states.all().into_iter().flat_map(move |(_, state)| {
        let mut places = IndexMap::<_, Vec<&Cause>>::new();
        state
            .causes
            .iter()
            .for_each(|cause| places.entry((&cause.call_path, &cause.call_site)).or_default().push(cause));
        places.into_values().map(move |causes| {
            let (first, seconds) = (causes[0], causes.iter().map(|cause| cause.seconds).sum());
            let (name, blame, place) =
                (&report.processes[first.rank as usize].name, ratio(first.seconds, seconds), place(first));
            let call = if first.call_path.last() == Some(&first.waiting_in) {
                String::new()
            } else {
                format!(" in {}", first.waiting_in)
            };
            finding(seconds, whole, |cost| match blame {
                CULPRIT.. => format!("{name} arrives late at {place}: the others wait{call} {cost}"),
                _ => format!("ranks arrive late at {place} by turns, {name} most of all: the others wait{call} {cost}"),
            })
        })
    })
}

/// Such as "MPI_Allreduce under solve (grid.c:12)".
fn place(cause: &Cause) -> String {
    let mut names = cause.call_path.iter().rev().map(String::as_str);
    let (call, outer) = (names.next().unwrap_or_default(), names.next());
    let site = cause
        .call_site
        .as_deref()
        .map(|site| site.rsplit_once(", ").filter(|(_, line)| !line.ends_with(')')).unwrap_or((site, "")));
    let line = site
        .and_then(|(_, source)| source.rsplit('/').next())
        .filter(|line| !line.is_empty())
        .map(|line| format!(" ({line})"));
    let under =
        site.map(|(function, _)| function).filter(|function| outer.is_none() || !function.contains("+0x")).or(outer);
    format!("{call}{}{}", under.map(|name| format!(" under {name}")).unwrap_or_default(), line.unwrap_or_default())
}

fn idleness(report: &Report) -> impl Iterator<Item = Finding> {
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
        finding(tasks.idle_share * whole, whole, |_| {
            format!("the workers are idle for {share:.0}% of the {span} that the tasks span; {why}")
        })
    });
    let outliers = report.tasks.as_ref().and_then(|tasks| {
        let (worst, seconds) = (tasks.outliers.first()?, tasks.outliers.iter().map(|task| task.seconds).sum());
        Some(finding(seconds, tasks.span_seconds * tasks.workers.len() as f64, |_| {
            format!(
                "the time is unusually long for its kind in {} of {} tasks, the longest being {} (task {}) at {}",
                tasks.outliers.len(),
                tasks.count,
                worst.name,
                worst.id,
                duration(worst.seconds)
            )
        }))
    });
    let steals = || report.message_kinds.iter().filter_map(|kinds| kinds.steals.as_ref());
    let (refused, granted) = steals().fold((0, 0), |sum, own| (sum.0 + own.refused, sum.1 + own.granted));
    let in_vain = steals().fold(0.0, |sum, own| sum + own.latency_seconds * own.refused as f64);
    let in_vain = finding(in_vain, report.seconds * report.ranks as f64, |cost| {
        format!("{refused} of {} attempts to steal work are refused: the thieves wait {cost}", refused + granted)
    });
    idle.into_iter().chain(outliers).chain([in_vain])
}

fn interference(report: &Report, whole: f64) -> impl Iterator<Item = Finding> {
    let preempted = report.preemption.as_ref().and_then(|all| {
        let worst = all.locations.first()?;
        Some(finding(all.seconds, whole, |cost| {
            format!("threads are kept off their processors for {cost}, {} the longest", worst.location)
        }))
    });
    let collection = report.profile.regions.iter().find(|region| region.name == "garbage collection");
    let collection = collection
        .map(|region| finding(region.inclusive.seconds, whole, |cost| format!("garbage collection takes {cost}")));
    let overhead = report.quality.overhead.filter(|&share| share > 0.05).map(|share| {
        finding(share * whole, whole, |_| {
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
