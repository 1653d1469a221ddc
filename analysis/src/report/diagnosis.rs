//! Chooses the few problems that cost most, and words each as a sentence. Findings are derived from the report's
//! sections, not from the trace.

use super::{
    cause_findings, file_findings,
    finding::{Finding, TotalTime, finding},
    place::Place,
    sections::{Binding, HotSpot, LockFigures, Report, SMALL_BYTES, Traffic},
};
use crate::{
    trace::{Lifecycle, RegionKind},
    units::{duration, longest_first, ratio},
};
use rustc_hash::FxHashSet;

const MAX_FINDINGS: usize = 5;
/// A finding that costs a smaller share of the run is left out.
const MIN_SHARE: f64 = 0.01;
/// Other programs always take a little of the processors' time.
const MIN_PREEMPTED_SHARE: f64 = 0.1;
/// Fewer small messages than this are no flood, however short the run.
const MIN_FLOOD: u64 = 10_000;

/// Findings about wasted time come first, the costliest at the top. Then follow the code with the most exclusive
/// time, and the cost of starting and ending MPI.
pub fn find(report: &Report) -> Vec<Finding> {
    let [total, in_mpi, in_waits] = [report.region_sum, report.mpi_sum, report.wait_sum]
        .map(|sum| TotalTime { seconds: report.seconds * sum.count as f64, label: sum.label });
    // To add a kind of finding, chain it here. It is then ranked by its share.
    let mut all: Vec<_> = (cause_findings::find(report, in_waits).into_iter())
        .chain(small_messages(report, in_mpi).or_else(|| transfer(report)))
        .chain(file_findings::find(report, total))
        .chain(report.locks.iter().map(|lock| contention(report, lock)))
        .chain(idleness(report, in_mpi))
        .chain(interference(report, total))
        .chain(oversubscription(report, in_waits))
        .collect();
    all.retain(|finding| finding.share >= MIN_SHARE);
    longest_first(&mut all, |finding| finding.share);
    let mut texts = FxHashSet::default();
    all.retain(|finding| texts.insert(finding.text.clone()));
    all.truncate(MAX_FINDINGS);
    all.splice(..0, unknown_waits(report));
    // Only among ranks and OpenMP threads would the waits have been seen.
    if all.is_empty() && report.efficiency.is_some() && report.wait_sum.count > 1 && report.warnings.is_empty() {
        let text = "nothing stands out: no code causes waits of 2% of the run".into();
        all.push(Finding { text, seconds: 0.0, share: 0.0, place: None });
    }
    let regions = report.profile.regions.iter();
    let start_and_end =
        regions.filter(|region| region.kind == RegionKind::Mpi && Lifecycle::of(&region.name).is_some());
    let longest = start_and_end.clone().max_by(|one, other| one.inclusive.max.total_cmp(&other.inclusive.max));
    let start_and_end = start_and_end.fold(0.0, |sum, region| sum + region.inclusive.seconds);
    let mut start_and_end = finding(start_and_end, in_mpi, |cost| format!("starting and ending MPI takes {cost}"));
    start_and_end.place = longest.map(|region| region.longest_call);
    all.extend(
        hot_spot(report, total)
            .into_iter()
            .chain(Some(start_and_end).filter(|start_and_end| start_and_end.share >= 0.1)),
    );
    all.iter_mut().for_each(|finding| _ = finding.place.get_or_insert(report.working_time));
    all
}

fn hot_spot(report: &Report, total: TotalTime) -> Option<Finding> {
    Some(match *report.hot_spot.as_ref()? {
        HotSpot::Region { ref name, seconds, calls } => finding(seconds, total, |_| {
            let (calls, label) =
                if calls == 1 { ("1 call".into(), "") } else { (format!("{calls} calls"), total.label) };
            let mut stacks =
                report.samples.iter().flat_map(|samples| &samples.mpi_calls).filter(|call| call.name == *name);
            let site = stacks.next().filter(|most| 2.0 * most.seconds > seconds).and_then(|most| most.site.as_deref());
            let site = site.map(|site| format!(", mostly under {}", report.site(site))).unwrap_or_default();
            format!(
                "{} takes the most time by itself: {}{label}, in {calls}{site}",
                report.names.get(name),
                duration(seconds)
            )
        })
        .at(report.profile.regions.iter().find(|region| region.name == *name)?.longest_call),
        HotSpot::Function { ref name, ref source, seconds, samples, ref busiest, location, most_seconds } => {
            let threads = report.samples.as_ref().map_or(1, |samples| samples.threads);
            finding(seconds, TotalTime::unlabelled(report.seconds * threads as f64), |_| {
                let place = match (threads, most_seconds < seconds) {
                    (1, _) => String::new(),
                    (_, false) => format!(" on {busiest}"),
                    (_, true) => format!(" summed over threads, of which {} on {busiest}", duration(most_seconds)),
                };
                let samples = if samples == 1 { "1 sample".into() } else { format!("{samples} samples") };
                let function = report.function(name, source.as_deref());
                format!("{function} takes the most time by itself: {}{place}, in {samples}", duration(seconds))
            })
            .at(Place { location: Some(location), ..report.working_time })
        }
    })
}

fn contention(report: &Report, lock: &LockFigures) -> Finding {
    let total = TotalTime { seconds: report.seconds * lock.threads as f64, label: " summed over threads" };
    let waits = finding(lock.seconds, total, |cost| {
        let place = |site: &Option<String>| {
            site.as_deref().map(|site| format!(" in {}", report.site(site))).unwrap_or_default()
        };
        let holder = match lock.holders.first() {
            Some(most) if most.seconds >= 0.75 * lock.seconds => format!("{} holds it", most.location),
            _ => "they hold it by turns".into(),
        };
        let holding = place(&lock.holding_site).replacen(" in", ", mostly in", 1);
        format!("threads wait for {}{} for {cost}: {holder}{holding}", lock.kind, place(&lock.waiting_site))
    });
    waits.at(lock.place)
}

/// Threads that share too few processors. `--sched` gives a finding of its own, which is exact.
fn oversubscription(report: &Report, total: TotalTime) -> Option<Finding> {
    let worst = report.bindings.first().filter(|_| report.preemption.is_none())?;
    let Binding { node, processors, processor_count, host_processors, busy_threads, .. } = worst;
    let preempted = finding(report.bindings.iter().map(|set| set.preempted_seconds).sum(), total, |cost| {
        let shared = format!("{busy_threads} busy threads on {node} share");
        let cause = match (busy_threads > processor_count, processor_count < host_processors) {
            (true, true) if *processor_count == 1 => {
                format!("{shared} processor {processors}, although it has {host_processors}; check the binding")
            }
            (true, true) => {
                format!("{shared} processors {processors}, although it has {host_processors}; check the binding")
            }
            (true, false) => format!("{shared} its {host_processors} processors; start fewer ranks or threads there"),
            (false, _) => format!("other threads or programs on {node} use the same processors"),
        };
        format!("threads have work but no processor for {cost}: {cause}")
    });
    (preempted.share >= MIN_PREEMPTED_SHARE).then_some(preempted)
}

/// Warns that many waits are unknown. This goes first, because the other findings may then miss the main problem.
fn unknown_waits(Report { quality, .. }: &Report) -> Option<Finding> {
    let text = format!(
        "the waits in {:.0}% of the sends, receives and collectives are unknown: {} have no record of their other side",
        100.0 * quality.share_without_records,
        quality.calls_without_records
    );
    (quality.share_without_records >= 0.05).then_some(Finding { text, seconds: 0.0, share: 0.0, place: None })
}

/// The time that the tracer adds to the calls is not the program's fault.
fn small_messages(report: &Report, total: TotalTime) -> Option<Finding> {
    let Traffic { small_messages: count, small_message_seconds, .. } = report.traffic;
    let seconds = small_message_seconds - report.quality.probe_overhead * total.seconds;
    let flood = finding(seconds.max(0.0), total, |cost| {
        format!(
            "{count} messages have at most {SMALL_BYTES} bytes each, and take {cost} apart from waiting; send fewer and larger ones"
        )
    });
    // A wait for a send that the archive lacks would look like the cost of the message.
    (count >= MIN_FLOOD && flood.share >= 0.05 && report.traffic.unmatched_receives == 0).then_some(flood)
}

/// MPI calls that are slow although nobody is late. As above, unknown waits and the tracer's time must not count.
fn transfer(report: &Report) -> Option<Finding> {
    let working = report.efficiency.as_ref()?.without_start_and_end.as_ref()?;
    let seconds = (1.0 - working.transfer) * working.seconds - report.quality.probe_overhead * report.seconds;
    let slow = finding(seconds.max(0.0), TotalTime::unlabelled(report.seconds), |cost| {
        format!(
            "MPI calls on the critical path take {cost}, apart from waiting; move less data, or overlap it with work"
        )
    });
    let is_complete = report.warnings.is_empty() && report.quality.calls_without_records == 0;
    let count = report.mpi_sum.count;
    (slow.share >= 0.1 && is_complete && count > 1).then_some(Finding { seconds: slow.seconds * count as f64, ..slow })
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
        .at(tasks.place)
    });
    let outliers =
        report.tasks.as_ref().and_then(|tasks| {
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
        })
        .at(worst.place))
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
        })
        .at(worst.longest))
    });
    let collection = report.profile.regions.iter().find(|region| region.name == "garbage collection");
    let collection = collection.map(|region| {
        finding(region.inclusive.seconds, total, |cost| format!("garbage collection takes {cost}"))
            .at(region.longest_call)
    });
    // Probes cost most in a loop that polls, where the thread has nothing else to do.
    let polling = ratio(report.wait_states.longest_polling_seconds, report.seconds);
    let overhead = Some(report.quality.probe_overhead).filter(|&share| share - polling > 0.05).map(|share| {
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
