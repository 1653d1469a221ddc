//! The critical path and the efficiencies.

use crate::builder::*;
use rtrace_analysis::{Report, report::Efficiency};

fn by_rank(report: &Report) -> Vec<(u32, f64)> {
    report.critical_path.ranks.iter().map(|share| (share.rank, ms(share.seconds))).collect()
}

fn by_region(report: &Report) -> Vec<(&str, f64)> {
    report.critical_path.regions.iter().map(|share| (&*share.name, ms(share.seconds))).collect()
}

/// Load balance, communication efficiency and parallel efficiency.
fn percentages(efficiency: &Efficiency) -> [f64; 3] {
    [efficiency.all.load_balance, efficiency.all.communication, efficiency.all.parallel].map(percent)
}

#[test]
fn the_critical_path_moves_to_the_late_rank_at_each_wait() {
    // Backwards: rank 0 from 100 to 70, rank 1 from 70 to 40, and rank 0 from 40 to 0.
    let report = report([
        rank().region("prepare", 0..40).send(40..41, to(1)).recv(41..73, from(1)).region("finish", 80..100),
        rank().recv(0..42, from(0)).region("solve", 42..70).send(70..71, to(0)),
    ]);
    assert_eq!((ms(report.critical_path.seconds), by_rank(&report)), (100.0, vec![(0, 70.0), (1, 30.0)]));
    assert_eq!(by_region(&report), [("prepare", 40.0), ("solve", 28.0), ("finish", 20.0), ("MPI_Recv", 5.0)]);
    assert_eq!(ms(report.critical_path.outside_regions_seconds), 7.0);
}

#[test]
fn the_critical_path_counts_exclusive_time_and_only_the_part_on_the_path() {
    // The path has rank 1 until 60, and then the last 40 of rank 0's `main`.
    let report = report([
        rank().enter("main", 0).collective("MPI_Barrier", 10..61).region("write", 70..95).leave(100),
        rank().region("solve", 0..60).collective("MPI_Barrier", 60..61),
    ]);
    assert_eq!(by_region(&report), [("solve", 60.0), ("write", 25.0), ("main", 14.0), ("MPI_Barrier", 1.0)]);
}

#[test]
fn finalize_leads_the_critical_path_to_the_last_rank_and_is_no_wait_state() {
    let report = report([
        rank().region("solve", 0..20).region("MPI_Finalize", 20..100),
        rank().region("solve", 0..90).region("MPI_Finalize", 90..95),
    ]);
    assert_eq!(by_rank(&report), [(1, 90.0), (0, 10.0)]);
    assert!(report.wait_states.all().iter().all(|(_, state)| state.count == 0));
}

#[test]
fn the_critical_path_ends_even_if_two_ranks_seem_to_wait_for_each_other() {
    let report = report([0, 1].map(|own| rank().recv(0..10, from(1 - own)).send(10..10, to(1 - own))));
    assert_eq!(ms(report.critical_path.seconds), 10.0);
}

#[test]
fn efficiencies_compare_the_time_outside_mpi() {
    let job = |work: u64| {
        let started = rank().region("MPI_Init", 0..50).region("solve", 50..50 + work);
        started.collective("MPI_Barrier", 50 + work..150).region("MPI_Finalize", 150..200)
    };
    // The useful times are 40 and 80, with the mean 60. The run takes 200, of which 100 lie between start and end.
    let efficiency = report([job(40), job(80)]).efficiency.unwrap();
    assert_eq!(percentages(&efficiency.whole_run), [75.0, 40.0, 30.0]);
    assert_eq!(percentages(&efficiency.without_start_and_end.unwrap()), [75.0, 80.0, 60.0]);
}

#[test]
fn nested_mpi_calls_count_once_and_other_threads_not_at_all() {
    let report = report([
        rank().region("solve", 0..60).enter("MPI_File_write_all", 60).region("MPI_Alltoall", 70..90).leave(100),
        thread().region("MPI_Probe", 0..100),
    ]);
    let efficiency = report.efficiency.unwrap();
    assert_eq!(percentages(&efficiency.whole_run), [100.0, 60.0, 60.0]);
    assert!(efficiency.without_start_and_end.is_none());
}

#[test]
fn idle_threads_lower_the_efficiency() {
    // Of 2 · 100, the primary thread works for 50 + 10 and the other for 50.
    let efficiency = report([rank().region("read", 0..50).parallel(50, 60, 100), thread().parallel(50, 100, 100)])
        .efficiency
        .unwrap();
    assert_eq!(percentages(&efficiency.whole_run), [91.7, 60.0, 55.0]);
    let [mpi, openmp] =
        [efficiency.whole_run.mpi, efficiency.whole_run.openmp].map(|part| percent(part.unwrap().parallel));
    assert_eq!((mpi, openmp), (100.0, 55.0));
}

#[test]
fn a_replaced_thread_counts_once() {
    let report = report([
        rank().parallel(0, 50, 50).parallel(50, 100, 100),
        thread().parallel(0, 50, 50),
        thread().parallel(50, 100, 100),
    ]);
    assert_eq!(percentages(&report.efficiency.unwrap().whole_run), [100.0; 3]);
}

#[test]
fn communication_is_split_into_serialisation_and_transfer() {
    // The ranks work for 40 each, one after the other, and the message takes 20.
    let report = report([
        rank().region("solve", 0..40).send(40..40, to(1)).region("MPI_Finalize", 40..100),
        rank().recv(0..60, from(0)).region("solve", 60..100).region("MPI_Finalize", 100..100),
    ]);
    let whole_run = report.efficiency.unwrap().whole_run;
    assert_eq!(
        [whole_run.all.communication, whole_run.serialisation, whole_run.transfer].map(percent),
        [40.0, 50.0, 80.0]
    );
}

#[test]
fn the_critical_path_goes_on_before_a_thread_that_joins_a_later_team() {
    let report = report([
        rank().parallel(0, 10, 10).region("read", 10..80).parallel(80, 90, 100),
        thread().parallel(0, 5, 10).parallel(80, 90, 100),
        thread().parallel(80, 100, 100),
    ]);
    assert_eq!((ms(report.critical_path.seconds), by_region(&report)[0]), (100.0, ("read", 70.0)));
}
