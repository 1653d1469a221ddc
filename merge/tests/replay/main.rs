//! The merge, from a few records to an archive that `otf2-print` reads. These need no privilege.

mod cluster;
mod hosts;
mod rss;
mod script;

use rtrace_merge::{Dropped, Loss};
use rtrace_spool::Metadata;
use script::{ANY_SOURCE, Script, WORLD};

#[test]
fn a_receive_takes_its_length_from_the_send_with_its_tag() {
    let mut job = Script::new(2, 2);
    job.rank(0).send(1, 5, 10).send(1, 6, 20).send(1, 5, 30);
    job.rank(1).recv(0, 6).recv(0, 5).recv(0, 5);
    let (summary, archive) = job.merge();
    let expected = "\
        recv [0,1] peer=0 tag=6 bytes=20\n\
        recv [0,1] peer=0 tag=5 bytes=10\n\
        recv [0,1] peer=0 tag=5 bytes=30\n";
    assert_eq!((&*archive.transcript(1), summary.dropped), (expected, Dropped::default()));
}

#[test]
fn send_queues_longer_than_a_page_of_scratch_stay_in_order() {
    let mut job = Script::new(2, 2);
    job.rank(1).begin("Irecv", 0, 0x10, 7);
    job.rank(0).send(1, 0, 8);
    (0..1500).for_each(|bytes| _ = job.rank(0).send(1, 1, bytes).rank(1).recv(0, 1));
    job.rank(1).wait(0x10, 7);
    assert_eq!(job.merge().1.traffic(), [((0, 1), (1501, 8 + 1499 * 750))].into());
}

#[test]
fn a_send_that_a_thread_buffers_clock_puts_after_its_receive_does_not_go_to_the_next() {
    let mut job = Script::new(2, 2);
    job.rank(1).thread_buffer().recv(0, 5).rank(0).thread_buffer().send(1, 5, 10).send(1, 5, 20).rank(1).recv(0, 5);
    let (summary, archive) = job.merge();
    assert_eq!((&*archive.transcript(1), summary.dropped.messages), ("recv [0,1] peer=0 tag=5 bytes=20\n", 2));
}

#[test]
fn a_wildcard_is_derived_where_only_one_send_fits() {
    let mut job = Script::new(3, 3);
    job.rank(2).send(0, 1, 22).rank(0).recv(ANY_SOURCE, 1);
    job.rank(1).send(0, 1, 11).rank(0).recv(ANY_SOURCE, 1);
    assert_eq!(job.merge().1.transcript(0), "recv [0,1,2] peer=2 tag=1 bytes=22\nrecv [0,1,2] peer=1 tag=1 bytes=11\n");
}

#[test]
fn a_wildcard_that_several_sends_fit_keeps_its_region_and_is_counted() {
    let mut job = Script::new(3, 3);
    job.rank(1).send(0, 1, 11).send(0, 2, 12).rank(2).send(0, 1, 22);
    job.rank(0).recv(ANY_SOURCE, 1).recv(ANY_SOURCE, 1).recv(1, 2);
    let (summary, archive) = job.merge();
    assert_eq!((&*archive.transcript(0), archive.calls("MPI_Recv")), ("recv [0,1,2] peer=1 tag=2 bytes=12\n", 3));
    assert_eq!(summary.dropped, Dropped { messages: 2, ambiguous: 2, ..Dropped::default() });
}

#[test]
fn a_wildcard_is_not_derived_if_a_rank_is_untraced() {
    let mut job = Script::new(2, 3);
    job.rank(1).send(0, 1, 11).rank(0).recv(ANY_SOURCE, 1);
    let (summary, archive) = job.merge();
    assert_eq!((archive.processes().len(), archive.traffic().len(), summary.dropped.ambiguous), (3, 0, 1));
    assert!(summary.warnings[0].starts_with("1 of 3 ranks"), "{:?}", summary.warnings);
}

#[test]
fn a_hint_from_the_library_counts_only_if_the_sender_agrees() {
    for (hint, expected) in [([2, 1, 22], "recv [0,1,2] peer=2 tag=1 bytes=22\n"), ([2, 1, 99], "")] {
        let mut job = Script::new(3, 3);
        job.rank(1).send(0, 1, 11).rank(2).send(0, 1, 22).rank(0).recv_any(1, hint);
        assert_eq!(job.merge().1.transcript(0), expected);
    }
}

#[test]
fn a_hint_from_the_library_does_not_count_if_another_thread_came_between() {
    let mut job = Script::new(3, 3);
    job.rank(1).send(0, 1, 4).rank(2).send(0, 1, 4);
    job.rank(0).enter("Recv", &[0, 999, 1, ANY_SOURCE, 1, WORLD]).thread().send(1, 0, 0);
    job.rank(0).leave_with_hint([2, 1, 4]);
    let (summary, archive) = job.merge();
    assert_eq!((&*archive.transcript(0), summary.dropped.ambiguous), ("", 1));
}

#[test]
fn a_receive_that_never_completes_still_takes_its_message() {
    let mut job = Script::new(2, 2);
    job.rank(0).send(1, 0, 1).send(1, 0, 2);
    job.rank(1).begin("Irecv", 0, 0x10, 7).recv(0, 0);
    let (summary, archive) = job.merge();
    assert_eq!((archive.traffic(), summary.dropped.messages), ([((0, 1), (1, 2))].into(), 2));
}

#[test]
fn sends_that_share_a_handle_are_told_apart_by_their_variables() {
    let mut job = Script::new(2, 2);
    job.rank(0).begin("Isend", 1, 0x10, 7).begin("Isend", 1, 0x20, 7).wait(0x20, 7).wait(0x99, 7);
    job.rank(1).recv(0, 0).recv(0, 0);
    let completions = job.merge().1.listing(0, &["MPI_ISEND_COMPLETE"]);
    assert_eq!(completions, "MPI_ISEND_COMPLETE Request: 2\nMPI_ISEND_COMPLETE Request: 1\n");
}

#[test]
fn a_loss_closes_the_open_region_and_ends_the_messages() {
    let mut job = Script::new(2, 2);
    job.rank(0).send(1, 0, 1).enter("Barrier", &[WORLD]).lose(4).leave().send(1, 0, 3);
    job.rank(1).recv(0, 0).barrier(WORLD).recv(0, 0).recv(0, 0);
    let (summary, archive) = job.merge();
    assert_eq!(archive.regions(0), ["MPI_Init", "MPI_Send", "MPI_Barrier", "EVENTS LOST", "EVENTS LOST", "MPI_Send"]);
    assert_eq!(archive.transcript(1), "recv [0,1] peer=0 tag=0 bytes=1\n");
    assert_eq!(summary.losses, [Loss { location: "MPI Rank 0".into(), events: 5 }]);
    assert_eq!(summary.dropped, Dropped { messages: 3, collectives: 2, ..Dropped::default() });
}

#[test]
fn what_begins_while_the_probes_stop_is_left_out_but_an_earlier_loss_is_not() {
    let mut job = Script::new(2, 2);
    job.rank(0).enter("Barrier", &[WORLD]).write_metadata(&Metadata::Stopping { time: 1000 });
    job.at(2000).leave().barrier(WORLD);
    job.rank(1).at(999).lose(4);
    let (summary, archive) = job.merge();
    assert_eq!(archive.regions(0), ["MPI_Init", "MPI_Barrier"]);
    assert_eq!(summary.losses, [Loss { location: "MPI Rank 1".into(), events: 4 }]);
}

#[test]
fn a_loss_that_lasts_to_the_end_is_counted() {
    let mut job = Script::new(1, 1);
    job.lose(2).exit_losing(40);
    assert_eq!(job.merge().0.losses, [Loss { location: "MPI Rank 0".into(), events: 42 }]);
}

#[test]
fn a_receive_that_is_cancelled_and_freed_gives_no_wrong_pair() {
    let mut job = Script::new(2, 2);
    job.rank(1).begin("Irecv", 0, 0x10, 7).on_request("Cancel", 0x10, 7).on_request("Request_free", 0x10, 7);
    job.rank(0).send(1, 0, 1).send(1, 0, 2).rank(1).recv(0, 0).recv(0, 0);
    let (summary, archive) = job.merge();
    assert_eq!((&*archive.transcript(1), summary.dropped.messages), ("", 5));
}

#[test]
fn collectives_stay_in_step_only_if_a_failure_is_shared() {
    let mut job = Script::new(2, 2);
    (0..2).for_each(|rank| _ = job.rank(rank).enter("Barrier", &[WORLD]).fail().barrier(WORLD));
    job.rank(0).enter("Barrier", &[WORLD]).fail().barrier(WORLD).rank(1).barrier(WORLD).barrier(WORLD);
    let (summary, archive) = job.merge();
    assert_eq!((archive.all("MPI_COLLECTIVE_END").count(), summary.dropped.collectives), (2, 3));
}

#[test]
fn a_communicator_whose_members_cannot_be_told_is_not_guessed() {
    let mut job = Script::new(4, 4);
    (0..4).for_each(|rank| _ = job.rank(rank).split_type(9, rank as i32 % 2, 2).barrier(9));
    let (summary, archive) = job.merge();
    assert_eq!((&*archive.transcript(0), summary.dropped.collectives), ("", 4));
}

#[test]
fn a_reused_pid_makes_a_second_process() {
    let mut job = Script::new(0, 0);
    job.rank(0).creation(7).exit(1).rank(1).creation(7).exit(2);
    let statuses: Vec<u64> = job.merge().1.all("PROGRAM_END").map(|end| end.number("Exit status")).collect();
    assert_eq!(statuses, [1, 2]);
}

#[test]
fn spools_of_formats_1_and_3_open_whole() {
    for version in [1, 3] {
        let folder = tempfile::tempdir().unwrap();
        let spool = format!("{}/../tests/spools/version-{version}.spool", env!("CARGO_MANIFEST_DIR"));
        let summary = rtrace_merge::merge(&[spool.into()], folder.path(), Default::default(), &|_| ()).unwrap();
        let archive = rtrace_tests::Archive::read(&folder.path().join("traces.otf2"));
        assert_eq!((summary.ranks, summary.events, summary.dropped), (2, 68, Default::default()));
        assert_eq!(archive.traffic(), [((0, 1), (3, 892)), ((1, 0), (3, 892))].into());
    }
}

#[test]
fn a_spool_of_format_4_opens_with_its_samples() {
    let folder = tempfile::tempdir().unwrap();
    let spool = format!("{}/../tests/spools/version-4.spool", env!("CARGO_MANIFEST_DIR"));
    let summary = rtrace_merge::merge(&[spool.into()], folder.path(), Default::default(), &|_| ()).unwrap();
    let archive = rtrace_tests::Archive::read(&folder.path().join("traces.otf2"));
    assert_eq!((summary.ranks, archive.calls("MPI_Barrier"), archive.samples.len() as u64), (2, 4, summary.samples));
    assert!(summary.samples > 200 && archive.defined("REGION").any(|region| region.name("Name") == "long_step"));
}

#[test]
fn a_spool_of_format_5_opens_with_its_totals() {
    let (folder, spools) = (
        tempfile::tempdir().unwrap(),
        [format!("{}/../tests/spools/version-5.spool", env!("CARGO_MANIFEST_DIR")).into()],
    );
    let summary = rtrace_merge::merge(&spools, folder.path(), Default::default(), &|_| ()).unwrap();
    let archive = rtrace_tests::Archive::read(&folder.path().join("traces.otf2"));
    assert!(
        summary.expired.is_some() && archive.all("MPI_IRECV").all(|receive| receive.name("Communicator") == "ring")
    );
    let totals = rtrace_merge::whole_run(&spools).unwrap().lines;
    let calls = |name: &str| totals.iter().find(|line| line.name == name).unwrap().calls;
    assert_eq!(
        [archive.calls("step") as u64, archive.all("MPI_IRECV").count() as u64, calls("step"), calls("MPI_Init")],
        [42, 86, 74, 2]
    );
}

/// The program was built with `-mbranch-protection=standard`, and ran under emulation.
#[test]
fn spools_from_aarch64_open_whole() {
    for probes in ["uprobes", "fast"] {
        let folder = tempfile::tempdir().unwrap();
        let spool = format!("{}/../tests/spools/aarch64-{probes}.spool", env!("CARGO_MANIFEST_DIR"));
        let summary = rtrace_merge::merge(&[spool.into()], folder.path(), Default::default(), &|_| ()).unwrap();
        let archive = rtrace_tests::Archive::read(&folder.path().join("traces.otf2"));
        assert_eq!(
            (summary.ranks, summary.events, summary.dropped, summary.warnings),
            (2, 72, Default::default(), vec![])
        );
        assert_eq!(archive.traffic(), [((0, 1), (3, 892)), ((1, 0), (3, 892))].into());
        assert!(archive.spans("MPI_").iter().all(|span| span.around == ["main"]) && summary.samples > 0);
        assert!(
            archive.all("ENTER").any(|it| it.text_attribute("Caller").is_some_and(|site| site.contains("ring.c:")))
        );
    }
}

/// The two ranks ran with MPICH over TCP, the second in an emulator.
#[test]
fn the_spools_of_a_job_on_both_processors_give_one_archive() {
    let folder = tempfile::tempdir().unwrap();
    let spools = ["x86_64", "aarch64"]
        .map(|arch| format!("{}/../tests/spools/mixed-{arch}.spool", env!("CARGO_MANIFEST_DIR")).into());
    let summary = rtrace_merge::merge(&spools, folder.path(), Default::default(), &|_| ()).unwrap();
    let archive = rtrace_tests::Archive::read(&folder.path().join("traces.otf2"));
    assert_eq!((summary.ranks, summary.hosts, summary.dropped, summary.warnings), (2, 2, Default::default(), vec![]));
    assert_eq!(archive.traffic(), [((0, 1), (3, 892)), ((1, 0), (3, 892))].into());
    assert!(archive.calls("MPI_Allreduce") == 2 && summary.samples > 0);
}

/// The spools are of two hosts: one recorded with uprobes, and one with the preloaded library.
#[test]
fn spools_of_format_2_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    let spools =
        ["a", "b"].map(|host| format!("{}/../tests/spools/version-2-{host}.spool", env!("CARGO_MANIFEST_DIR")).into());
    let summary = rtrace_merge::merge(&spools, folder.path(), Default::default(), &|_| ()).unwrap();
    let archive = rtrace_tests::Archive::read(&folder.path().join("traces.otf2"));
    assert_eq!((summary.ranks, summary.hosts, summary.dropped, summary.warnings), (2, 2, Default::default(), vec![]));
    assert_eq!(archive.traffic(), [((0, 1), (3, 892)), ((1, 0), (3, 892))].into());
    assert!(archive.calls("main") == 2 && !archive.metric(0, "page-faults").is_empty());
    assert!(
        archive.all("ENTER").any(|enter| enter.text_attribute("Caller").is_some_and(|site| site.contains("ring.c:")))
    );
}

#[test]
fn a_huge_world_that_one_process_alone_claims_is_damage() {
    assert!(Script::new(1, 16_000_000).write_archive().unwrap_err().to_string().contains("one of 16000000 ranks"));
}
