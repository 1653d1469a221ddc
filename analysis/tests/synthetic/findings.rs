//! The sentences at the top of a report.

use crate::{builder::*, tasks::diamond};

fn findings<const N: usize>(threads: [Thread; N]) -> Vec<String> {
    report(threads).findings.into_iter().map(|finding| finding.text).collect()
}

#[test]
fn a_slow_function_is_named_with_its_rank_its_cost_and_the_gain() {
    let job = |arrival| rank().region("solve", 0..arrival).collective("MPI_Allreduce", arrival..100);
    // Two ranks wait 60 each, which is 120 of 3 · 100. Balanced, each would work for 60.
    let expected = [
        "solve takes 60.0 ms longer on rank 1 than on the others, which wait in MPI_Allreduce for 0.12 s summed over ranks, \
         40% of the run. Balanced, the run would be up to 40% shorter",
        "solve takes the most time by itself: 0.18 s summed over ranks, in 3 calls",
    ];
    assert_eq!(findings([job(40), job(100), job(40)]), expected);
}

#[test]
fn a_late_rank_is_named_with_its_call_site_and_its_cost() {
    let job = |arrival| {
        rank().region("MPI_Init", 0..0).text("Caller", "step, /src/grid.c:12").collective("MPI_Allreduce", arrival..100)
    };
    let expected = "rank 1 arrives late at MPI_Allreduce under step (grid.c:12): the others wait for 0.12 s summed over ranks, \
                    40% of the run. Balanced, the run would be up to 40% shorter";
    assert_eq!(findings([job(40), job(100), job(40)])[0], expected);
}

#[test]
fn ranks_that_are_late_by_turns_share_a_finding() {
    let all = findings([
        rank().region("MPI_Init", 0..0).collective("MPI_Barrier", 0..30).collective("MPI_Barrier", 50..100),
        rank().region("MPI_Init", 0..0).collective("MPI_Barrier", 30..30).collective("MPI_Barrier", 30..100),
    ]);
    let expected = "ranks arrive late at MPI_Barrier by turns: the waits take 50.0 ms summed over ranks, 25% of the run; \
                    rank 1 causes 30.0 ms of that. Balanced, the run would be up to 25% shorter";
    assert_eq!(all[0], expected);
}

#[test]
fn a_wait_below_two_percent_of_the_run_is_no_finding() {
    let first = |arrival: u64| {
        let sender = rank().region("MPI_Init", 0..0).send(arrival..arrival, to(1)).region("solve", arrival..1000);
        findings([sender, rank().recv(0..arrival, from(0))]).remove(0)
    };
    assert!(first(39).starts_with("nothing stands out"));
    assert!(first(41).starts_with("rank 0 arrives late at MPI_Send: the others wait in MPI_Recv for 41.0 ms"));
}

#[test]
fn code_that_leaves_openmp_threads_idle_is_a_serial_phase() {
    let all = findings([rank().region("read", 0..60).parallel(60, 100, 100), thread().parallel(60, 100, 100)]);
    let expected = "read is a serial phase: OpenMP threads are idle for 60.0 ms summed over threads, 30% of the run. \
                    Spread over all threads, the run would be up to 30% shorter";
    assert_eq!(all[0], expected);
}

#[test]
fn a_flood_of_small_messages_is_a_finding() {
    let first = |bytes| {
        let sender = (0..10_000).fold(rank(), |thread, nth| thread.send(nth..nth + 1, to(1).bytes(bytes)));
        let receiver = (0..10_000).fold(rank(), |thread, nth| thread.recv(nth..nth + 1, from(0).bytes(bytes)));
        findings([sender, receiver]).remove(0)
    };
    assert!(
        first(256).starts_with("10000 messages have at most 256 bytes each, and take 20.0 s summed over ranks, 100%")
    );
    assert!(!first(257).contains("messages have"));
}

#[test]
fn starting_and_ending_mpi_is_reported_apart_from_the_hottest_region() {
    let expected = [
        "solve takes the most time by itself: 20.0 ms, in 1 call",
        "starting and ending MPI takes 80.0 ms, 80% of the run",
    ];
    assert_eq!(
        findings([rank().region("MPI_Init", 0..70).region("solve", 70..90).region("MPI_Finalize", 90..100)]),
        expected
    );
}

#[test]
fn idle_workers_are_explained_by_the_larger_bound() {
    let expected = "the workers are idle for 55% of the 0.10 s that the tasks span; the longest chain of dependencies \
                    alone takes 70.0 ms, so more workers would not help";
    assert_eq!(findings(diamond())[0], expected);
}

#[test]
fn slow_transfers_stand_out_and_are_no_serial_phase() {
    let job = || rank().region("MPI_Init", 0..0).collective("MPI_Allreduce", 0..60);
    let all = findings([job().region("MPI_Finalize", 100..100), job().region("MPI_Finalize", 100..100)]);
    assert!(all[0].starts_with("MPI calls on the critical path take 60.0 ms, 60% of the run"), "{all:?}");
    let all = findings([job().parallel(60, 100, 100), thread().parallel(60, 100, 100)]);
    assert_eq!(all[0], "OpenMP threads are idle during MPI_Allreduce for 60.0 ms summed over threads, 30% of the run");
}
