//! The profile, the counters, and what the report says of the trace's quality.

use crate::builder::*;
use rtrace_analysis::Report;
use rtrace_otf2::RegionRole;

/// Each region's name, calls, inclusive time and exclusive time.
fn regions(report: &Report) -> Vec<(&str, u64, f64, f64)> {
    let all = report.profile.regions.iter();
    all.map(|region| (&*region.name, region.calls, ms(region.inclusive.seconds), ms(region.exclusive.seconds)))
        .collect()
}

#[test]
fn exclusive_time_leaves_out_the_callees() {
    let report = report([rank().enter("main", 0).region("solve", 10..40).region("solve", 50..90).leave(100)]);
    assert_eq!(regions(&report), [("solve", 2, 70.0, 70.0), ("main", 1, 100.0, 30.0)]);
    assert_eq!((ms(report.seconds), report.events, report.ranks), (100.0, 6, 1));
}

#[test]
fn recursion_counts_once_in_the_inclusive_time() {
    let report = report([rank().enter("walk", 0).enter("visit", 10).region("walk", 20..50).leave(90).leave(100)]);
    assert_eq!(regions(&report), [("walk", 2, 100.0, 50.0), ("visit", 1, 80.0, 50.0)]);
}

#[test]
fn the_spread_is_over_the_processes_that_have_any_region() {
    // Rank 1 has 20 + 30 in `solve`, rank 2 has none, and rank 3 was not traced.
    let report = report([
        rank().region("solve", 0..10),
        rank().region("solve", 0..20),
        thread().region("solve", 0..30),
        rank().region("read", 0..1),
        rank(),
    ]);
    let spread = report.profile.regions[0].exclusive;
    assert_eq!([spread.seconds, spread.min, spread.mean, spread.max].map(ms), [60.0, 0.0, 20.0, 50.0]);
    assert_eq!((spread.max_rank, report.quality.empty_ranks), (1, 1));
}

#[test]
fn call_paths_differ_by_parent_and_by_call_site_and_are_shared_among_ranks() {
    let barrier = |thread: Thread, site, span| thread.text("Caller", site).region("MPI_Barrier", span);
    let report = report([
        barrier(barrier(rank().enter("main", 0), "main, a.c:1", 0..1), "main, a.c:2", 1..3).leave(3),
        barrier(barrier(rank(), "main, a.c:2", 0..4).enter("main", 4), "main, a.c:2", 4..12).leave(12),
    ]);
    let paths = report.profile.call_paths.iter();
    let paths: Vec<_> =
        paths.map(|path| (path.parent, path.call_site.as_deref(), ms(path.inclusive.seconds))).collect();
    let [first, second] = [Some("main, a.c:1"), Some("main, a.c:2")];
    assert_eq!(paths, [(None, None, 11.0), (Some(0), first, 1.0), (Some(0), second, 10.0), (None, second, 4.0)]);
}

#[test]
fn a_region_that_is_never_left_ends_with_its_thread_and_lost_events_are_warned_of() {
    let report = report([rank().enter("main", 0).number("LostEvents", 12).region("solve", 10..40)]);
    assert_eq!(regions(&report), [("solve", 1, 30.0, 30.0), ("main", 1, 40.0, 10.0)]);
    assert_eq!((report.quality.inferred_events, report.quality.lost_events), (1, 12));
    assert!(report.warnings[0].starts_with("12 events were lost"), "{:?}", report.warnings);
}

#[test]
fn a_counter_has_its_peak_and_its_last_value() {
    let report = report([rank().counter("drift", 0, -5.0).counter("drift", 1, -2.0).counter("drift", 2, -3.0)]);
    let [drift] = &report.counters[..] else { panic!("there is one counter") };
    assert_eq!((&*drift.name, drift.samples, drift.peak, drift.last), ("drift", 3, -2.0, -3.0));
}

#[test]
fn preemption_is_summed_by_thread() {
    let preempted =
        |thread: Thread, from, until| thread.enter_as(RegionRole::ARTIFICIAL, "off CPU: preempted", from).leave(until);
    let all = report([preempted(rank(), 0, 5), preempted(preempted(rank(), 0, 10), 20, 30)]).preemption.unwrap();
    let threads: Vec<_> = all.locations.iter().map(|thread| (thread.rank, ms(thread.seconds), thread.count)).collect();
    assert_eq!((ms(all.seconds), threads), (25.0, vec![(1, 20.0, 2), (0, 5.0, 1)]));
}

#[test]
fn a_trace_without_events_gives_an_empty_report() {
    let report = report([rank()]);
    assert!(report.findings.is_empty() && report.profile.regions.is_empty() && report.efficiency.is_none());
    write([rank()]).with(|survey| survey.index(&tempfile::tempfile().unwrap()).unwrap());
}
