//! Message matching, traffic and message kinds.

use crate::{builder::*, exports::table};

/// The send time and the receive time of each message, by sender.
fn matches<const N: usize>(threads: [Thread; N]) -> Vec<String> {
    table(&write(threads), "messages", &["send_ns", "receive_ns"])
}

#[test]
fn messages_with_one_tag_keep_their_order_and_another_tag_may_overtake() {
    let found = matches([
        rank().send(0..1, to(1)).send(1..2, to(1)).send(2..3, to(1).tag(5)),
        rank().recv(9..10, from(0).tag(5)).recv(19..20, from(0)).recv(29..30, from(0)),
    ]);
    assert_eq!(found, ["0 20", "1 30", "2 10"]);
}

#[test]
fn receives_match_in_the_order_of_posting_not_of_completion() {
    let found = matches([
        rank().send(0..1, to(1)).send(1..2, to(1)),
        rank()
            .irecv(3, 1)
            .irecv(4, 2)
            .wait_for_receives(9..10, &[(2, from(0))])
            .wait_for_receives(19..20, &[(1, from(0))]),
    ]);
    assert_eq!(found, ["0 20", "1 10"]);
}

#[test]
fn a_communicator_has_its_own_ranks_and_its_own_order() {
    let found = matches([
        rank().send(0..1, to(1)).send(1..2, to(0).comm(REVERSED)),
        rank().recv(9..10, from(1).comm(REVERSED)).recv(19..20, from(0)),
    ]);
    assert_eq!(found, ["0 20", "1 10"]);
}

#[test]
fn the_threads_of_a_rank_share_one_order() {
    let found = matches([
        rank().send(5..6, to(1)),
        thread().send(0..1, to(1)),
        rank().recv(9..10, from(0)).recv(19..20, from(0)),
    ]);
    assert_eq!(found, ["5 20", "0 10"]);
}

#[test]
fn cancelled_requests_match_nothing() {
    let found = matches([
        rank().isend(0, to(1), 1).cancel(1, 1).send(2..3, to(1)),
        rank().irecv(0, 1).cancel(1, 1).recv(9..10, from(0)),
    ]);
    assert_eq!(found, ["2 10"]);
}

#[test]
fn ends_without_a_partner_are_counted_and_warned_of() {
    let report = report([
        rank().send(0..1, to(1).tag(1)).send(1..2, to(1).tag(2)).send(2..3, to(1).tag(3)),
        rank().recv(9..10, from(0).tag(3)).recv(19..20, from(0).tag(4)),
    ]);
    assert_eq!((report.traffic.unmatched_sends, report.traffic.unmatched_receives), (2, 1));
    assert!(report.warnings[0].contains("the receives of 2 of 3 messages"), "{:?}", report.warnings);
    assert!(report.warnings[1].contains("the sends of 1 receives"), "{:?}", report.warnings);
}

#[test]
fn traffic_is_summed_by_pair_and_by_power_of_two() {
    let traffic = report([
        rank().send(0..1, to(1).bytes(5)).send(1..2, to(1).bytes(8)).send(2..3, to(1).bytes(9)),
        rank().send(0..1, to(0).bytes(1000)).send(1..2, to(1).bytes(0)),
    ])
    .traffic;
    assert_eq!((traffic.messages, traffic.bytes), (5, 1022));
    let pairs: Vec<_> = traffic.pairs.iter().map(|pair| (pair.from, pair.to, pair.messages, pair.bytes)).collect();
    assert_eq!(pairs, [(1, 0, 1, 1000), (0, 1, 3, 22), (1, 1, 1, 0)]);
    let sizes: Vec<_> = traffic.sizes.iter().map(|size| (size.up_to_bytes, size.messages, size.bytes)).collect();
    assert_eq!(sizes, [(1, 1, 0), (8, 2, 13), (16, 1, 9), (1024, 1, 1000)]);
}

fn send_as(thread: Thread, time: u64, rank: u32, kind: &'static str, role: &'static str) -> Thread {
    let entered = thread.enter("MPI_Send", time);
    entered.text("MessageKind", kind).text("MessageRole", role).sent(time, to(rank)).leave(time)
}

#[test]
fn steals_have_their_success_and_their_mean_latency() {
    // Rank 1 refuses after 10. It forwards the second request, which rank 2 grants after 30.
    let thief = send_as(rank(), 0, 1, "FISH", "steal").recv(1..10, from(1));
    let report = report([
        send_as(thief, 20, 1, "FISH", "steal").recv(21..50, from(2)),
        send_as(rank().recv(0..1, from(0)), 5, 0, "NOWORK", "refusal").recv(20..21, from(0)),
        send_as(rank(), 45, 0, "SCHEDULE", "grant"),
    ]);
    let thief = &report.message_kinds[0];
    assert_eq!((thief.sent["FISH"], thief.received["NOWORK"], thief.received["SCHEDULE"]), (2, 1, 1));
    let steals = thief.steals.as_ref().unwrap();
    assert_eq!((steals.requests, steals.granted, steals.refused), (2, 1, 1));
    assert_eq!((percent(steals.success), ms(steals.latency_seconds)), (50.0, 20.0));
    assert!(report.message_kinds[1].steals.is_none());
}
