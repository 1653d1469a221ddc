//! Wait states, their amounts and their causes.

use crate::builder::*;
use rtrace_analysis::Report;

/// A line for each cause of each wait state.
fn waits(report: &Report) -> Vec<String> {
    let mut lines = vec![];
    for (kind, state) in report.wait_states.all() {
        for cause in &state.causes {
            let (time, path) = (ms(cause.seconds), cause.call_path.join(" > "));
            lines.push(format!("{kind}: {time} in {}, for rank {} at {path}", cause.waiting_in, cause.rank));
        }
    }
    lines
}

const NO_WAITS: [&str; 0] = [];

#[test]
fn a_receive_waits_until_its_send_is_entered() {
    let report = report([rank().enter("solve", 0).send(30..31, to(1)).leave(31), rank().recv(10..35, from(0))]);
    assert_eq!(waits(&report), ["late sender: 20 in MPI_Recv, for rank 0 at solve > MPI_Send"]);
}

#[test]
fn a_send_waits_until_its_receive_is_posted() {
    let report = report([rank().send(10..45, to(1)), rank().irecv(40, 7).wait_for_receives(44..46, &[(7, from(0))])]);
    assert_eq!(waits(&report), ["late receiver: 30 in MPI_Send, for rank 1 at MPI_Irecv"]);
}

#[test]
fn a_buffered_send_does_not_wait() {
    assert_eq!(waits(&report([rank().send(10..12, to(1)), rank().recv(40..41, from(0))])), NO_WAITS);
}

#[test]
fn a_non_blocking_send_waits_in_the_call_that_completes_it() {
    let report = report([rank().isend(0, to(1), 7).wait_for_send(25..45, 7), rank().recv(40..45, from(0))]);
    assert_eq!(waits(&report), ["late receiver: 15 in MPI_Wait, for rank 1 at MPI_Recv"]);
}

#[test]
fn a_call_that_completes_several_receives_waits_once_for_the_last_sender() {
    let report = report([
        rank().irecv(0, 1).irecv(0, 2).wait_for_receives(10..52, &[(1, from(1)), (2, from(2))]),
        rank().send(50..51, to(0)),
        rank().send(30..31, to(0)),
    ]);
    assert_eq!(waits(&report), ["late sender: 40 in MPI_Waitall, for rank 1 at MPI_Send"]);
    assert_eq!(report.wait_states.all()[0].1.count, 1);
}

#[test]
fn time_spent_waiting_for_a_sender_does_not_count_again_for_a_receiver() {
    let report = report([
        rank().enter("MPI_Sendrecv", 10).sent(10, to(2)).received(52, from(1)).leave(52),
        rank().send(30..31, to(0)),
        rank().recv(50..52, from(0)),
    ]);
    let expected = [
        "late sender: 20 in MPI_Sendrecv, for rank 1 at MPI_Send",
        "late receiver: 20 in MPI_Sendrecv, for rank 2 at MPI_Recv",
    ];
    assert_eq!(waits(&report), expected);
}

#[test]
fn a_wait_is_capped_by_its_call() {
    // With skewed clocks, the send seems to start after the receive has returned.
    let report = report([rank().send(50..51, to(1)), rank().recv(10..30, from(0))]);
    assert_eq!(waits(&report), ["late sender: 20 in MPI_Recv, for rank 0 at MPI_Send"]);
    assert_eq!(report.traffic.backward_messages, 1);
    assert!(report.warnings[0].contains("the clocks disagree"), "{:?}", report.warnings);
}

/// Ranks 0, 1 and 2 enter the collective at these times, and all leave at 60.
fn collective(name: &'static str, arrivals: [u64; 3]) -> Vec<String> {
    waits(&report(arrivals.map(|time| rank().collective(name, time..60))))
}

#[test]
fn in_a_barrier_or_an_allreduce_all_wait_for_the_last() {
    // 40 + 30
    assert_eq!(
        collective("MPI_Barrier", [10, 50, 20]),
        ["wait at barrier: 70 in MPI_Barrier, for rank 1 at MPI_Barrier"]
    );
    assert_eq!(
        collective("MPI_Allreduce", [10, 20, 50]),
        ["wait at N×N: 70 in MPI_Allreduce, for rank 2 at MPI_Allreduce"]
    );
}

#[test]
fn in_a_broadcast_only_those_before_the_root_wait() {
    assert_eq!(collective("MPI_Bcast", [30, 10, 50]), ["late broadcast: 20 in MPI_Bcast, for rank 0 at MPI_Bcast"]);
    assert_eq!(collective("MPI_Bcast", [10, 30, 50]), NO_WAITS);
}

#[test]
fn in_a_reduction_only_the_root_waits_and_for_the_last() {
    assert_eq!(collective("MPI_Reduce", [20, 10, 50]), ["early reduce: 30 in MPI_Reduce, for rank 2 at MPI_Reduce"]);
    assert_eq!(collective("MPI_Reduce", [50, 10, 20]), NO_WAITS);
}

#[test]
fn a_neighbourhood_collective_waits_only_for_ranks_that_arrive_before_it_returns() {
    let report = report([10..21, 20..60, 50..60].map(|span| rank().collective("MPI_Neighbor_alltoall", span)));
    let expected = [
        "wait for neighbours: 30 in MPI_Neighbor_alltoall, for rank 2 at MPI_Neighbor_alltoall",
        "wait for neighbours: 10 in MPI_Neighbor_alltoall, for rank 1 at MPI_Neighbor_alltoall",
    ];
    assert_eq!(waits(&report), expected);
}

#[test]
fn in_a_scan_a_rank_waits_only_for_lower_ranks() {
    assert_eq!(collective("MPI_Scan", [10, 50, 20]), ["early scan: 30 in MPI_Scan, for rank 1 at MPI_Scan"]);
}

#[test]
fn creating_a_communicator_waits_for_the_last() {
    assert_eq!(
        collective("MPI_Comm_dup", [10, 50, 20]),
        ["wait at creation: 70 in MPI_Comm_dup, for rank 1 at MPI_Comm_dup"]
    );
}

#[test]
fn a_non_blocking_collective_waits_in_the_call_that_completes_it() {
    let report =
        report([rank().non_blocking("MPI_Iallreduce", 0, 20..51), rank().non_blocking("MPI_Iallreduce", 50, 50..51)]);
    assert_eq!(waits(&report), ["wait at N×N: 30 in MPI_Wait, for rank 1 at MPI_Iallreduce"]);
}

#[test]
fn a_probe_waits_for_the_message_that_is_received_next() {
    let report = report([rank().send(50..51, to(1)), rank().region("MPI_Probe", 10..52).recv(90..91, from(0))]);
    assert_eq!(waits(&report), ["late sender: 40 in MPI_Probe, for rank 0 at MPI_Send"]);
}

#[test]
fn polls_wait_unless_the_rank_mostly_computes_between_them() {
    let polling = |spans: &[std::ops::Range<u64>]| {
        let polled = spans.iter().fold(rank().irecv(0, 7), |thread, span| thread.region("MPI_Test", span.clone()));
        waits(&report([rank().send(90..91, to(1)), polled.test_receives(92, 7, from(0))]))
    };
    assert_eq!(polling(&[10..40, 45..92]), ["late sender: 75 in MPI_Test, for rank 0 at MPI_Send"]);
    assert_eq!(polling(&[1..2, 70..92]), ["late sender: 20 in MPI_Test, for rank 0 at MPI_Send"]);
    assert_eq!(polling(&[10..11, 40..41, 70..71]), NO_WAITS);
}

#[test]
fn folded_polls_wait_only_if_they_fill_their_region() {
    let polling = |milliseconds: u64| {
        let folded = rank().irecv(0, 7).number("PollTime", milliseconds * 1_000_000).region("MPI_Test", 0..91);
        waits(&report([rank().send(90..91, to(1)), folded.test_receives(91, 7, from(0))]))
    };
    assert_eq!(polling(50), ["late sender: 90 in MPI_Test, for rank 0 at MPI_Send"]);
    assert_eq!(polling(5), NO_WAITS);
}

#[test]
fn a_spinning_rank_also_waits_while_it_is_preempted() {
    let fold = |thread: crate::builder::Thread, span| thread.number("PollTime", 30_000_000).region("MPI_Test", span);
    let spinning = fold(fold(rank().irecv(0, 7), 0..40), 50..91).test_receives(91, 7, from(0));
    let found = waits(&report([rank().send(90..91, to(1)), spinning]));
    assert_eq!(found, ["late sender: 90 in MPI_Test, for rank 0 at MPI_Send"]);
}

#[test]
fn threads_wait_at_barriers_and_idle_between_parallel_regions() {
    let report = report([
        rank().region("read", 0..10).parallel(10, 20, 50).parallel(70, 90, 90).region("write", 90..95),
        thread().parallel(10, 50, 50).parallel(70, 85, 90),
    ]);
    let expected = [
        "wait at OpenMP barrier: 35 in !$omp implicit barrier, for rank 0 at !$omp parallel > !$omp implicit barrier",
        "idle threads: 30 in , for rank 0 at !$omp parallel",
        "idle threads: 5 in , for rank 0 at ",
    ];
    assert_eq!(waits(&report), expected);
}

#[test]
fn collectives_are_compared_only_until_the_members_disagree() {
    let report = report([
        rank().collective("MPI_Barrier", 0..11).collective("MPI_Barrier", 20..60),
        rank().collective("MPI_Barrier", 10..11).collective("MPI_Allreduce", 50..60),
    ]);
    assert_eq!(waits(&report), ["wait at barrier: 10 in MPI_Barrier, for rank 1 at MPI_Barrier"]);
    assert!(report.warnings[0].contains("differ in their collectives"), "{:?}", report.warnings);
}
