//! rtrace traces every process of the job, and no other process.

use rtrace_tests::{Mpi, Scene, program};

fn ring_events(rank: usize, ranks: usize) -> String {
    let (next, previous, world) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks, "Communicator: MPI_COMM_WORLD");
    let call = |name: &str, records: &[String]| format!("ENTER MPI_{name}\n{}LEAVE MPI_{name}\n", records.concat());
    let collective = |operation, root, sent, received| {
        format!(
            "MPI_COLLECTIVE_BEGIN\nMPI_COLLECTIVE_END Operation: {operation}, {world}, Root: {root}, Sent: {sent}, Received: {received}\n"
        )
    };
    let send = |tag, bytes| format!("MPI_SEND Receiver: {next}, {world}, Tag: {tag}, Length: {bytes}\n");
    let receive = |tag, bytes| format!("MPI_RECV Sender: {previous}, {world}, Tag: {tag}, Length: {bytes}\n");
    let mut token = [call("Send", &[send(1, 12)]), call("Recv", &[receive(1, 12)])];
    token.rotate_left(rank.min(1));
    [
        call("Init", &[]),
        call("Bcast", &[collective("BCAST", "0", if rank == 0 { 16 * ranks } else { 0 }, 16)]),
        token.concat(),
        call("Sendrecv", &[send(2, 80), receive(2, 80)]),
        call("Irecv", &["MPI_IRECV_REQUEST Request: 1\n".into()]),
        call("Isend", &[format!("MPI_ISEND Receiver: {previous}, {world}, Tag: 3, Length: 800, Request: 2\n")]),
        call(
            "Waitall",
            &[format!(
                "MPI_IRECV Sender: {next}, {world}, Tag: 3, Length: 800, Request: 1\nMPI_ISEND_COMPLETE Request: 2\n"
            )],
        ),
        call("Allreduce", &[collective("ALLREDUCE", "NONE", 8 * ranks, 8 * ranks)]),
        call("Finalize", &[]),
    ]
    .concat()
}

#[test]
fn every_event_of_2_and_8_ranks_is_exact() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "ring.c", "");
        for ranks in [2, 8] {
            let outcome = scene.trace_ranks(mpi, ranks, "./app").is_clean().says(&format!("{ranks} ranks"));
            assert_eq!(outcome.stdout, format!("the token went round {ranks} ranks\n"));
            let archive = scene.archive();
            assert_eq!(archive.processes(), (0..ranks).map(|rank| format!("MPI Rank {rank}")).collect::<Vec<_>>());
            assert_eq!(archive.defined("LOCATION").count(), ranks * (1 + mpi.own_threads()));
            for rank in 0..ranks {
                assert_eq!(archive.listing(rank as u64, &["ENTER", "LEAVE", "MPI"]), ring_events(rank, ranks));
            }
        }
    }
}

#[test]
fn two_hundred_children_forked_after_dlopen_record_a_call_each() {
    let scene = Scene::default();
    scene.run(&format!("gcc -pthread {} -o forks", program("forks.c"))).exits(0);
    for mpi in Mpi::all() {
        scene.trace(&format!("./forks {} 200", mpi.library())).is_clean();
        let archive = scene.archive();
        assert_eq!(archive.regions((1 + mpi.own_threads() as u64) << 32), ["MPI_Get_version"]);
        (1..=200).for_each(|child| assert_eq!(archive.regions(child), ["MPI_Get_version"]));
    }
}

#[test]
fn children_share_the_probes_of_a_library_known_in_advance() {
    for scene in Scene::both() {
        scene.build(Mpi::Mpich4, "forks.c", "-Wl,--no-as-needed");
        scene.trace("./app libmpich.so.12 200").is_clean();
        assert_eq!(scene.archive().calls("MPI_Get_version"), 201);
    }
}

#[test]
fn a_thread_that_blocks_all_signals_is_stopped_too() {
    let scene = Scene::default();
    scene.run(&format!("gcc -pthread {} -o forks", program("forks.c"))).exits(0);
    scene.trace("./forks libmpich.so.12 3 masked").is_clean();
    assert_eq!(scene.archive().calls("MPI_Get_version"), 4);
}

#[test]
fn a_command_without_mpi_gives_its_process_tree() {
    let scene = Scene::default();
    scene
        .trace("sh -c '/bin/false; (sleep 0.2; /bin/true); sh -c \"kill -9 \\$\\$\"; exit 3'")
        .exits(3)
        .says("5 processes");
    let archive = scene.archive();
    let describe = |group: &rtrace_tests::Event| {
        let end = archive.all("PROGRAM_END").find(|end| end.location == group.location).unwrap();
        (group.name("Name").split(' ').next().unwrap().to_owned(), group.id("Creator"), end.number("Exit status"))
    };
    let expected =
        [("sh", None, 3), ("false", Some(0), 1), ("true", Some(0), 0), ("sleep", Some(2), 0), ("sh", Some(0), 137)];
    let expected = expected.map(|(name, creator, status)| (name.to_owned(), creator, status));
    assert_eq!(archive.defined("LOCATION_GROUP").map(describe).collect::<Vec<_>>(), expected);
    let sleep: Vec<u64> = archive.events.iter().filter(|event| event.location == 3).map(|event| event.time).collect();
    assert!(sleep[1] - sleep[0] >= 200_000_000);
}

#[test]
fn a_reused_pid_is_another_process() {
    let scene = Scene::default();
    let job =
        "for status in 1 2 3; do echo 99 > /proc/sys/kernel/ns_last_pid; sh -c \"exit \\$0\" $status; done; exit 0";
    scene.run(&format!("unshare --pid --fork --mount-proc rtrace run -o out sh -c '{job}'")).is_clean();
    let archive = scene.archive();
    assert_eq!(archive.processes()[1..], ["sh (100)"; 3]);
    assert_eq!(archive.all("PROGRAM_END").map(|end| end.number("Exit status")).collect::<Vec<_>>(), [1, 2, 3, 0]);
}

#[test]
fn jobs_of_two_libraries_at_once_are_two_worlds() {
    for scene in Scene::both() {
        scene.build(Mpi::OpenMpi4, "ring.c", "-o one").build(Mpi::Mpich4, "ring.c", "-o two");
        let [first, second] = Mpi::DEBIAN.map(|mpi| mpi.launcher(2));
        scene.trace(&format!("sh -c '{first} ./one & {second} ./two & {second} ./two; wait'")).is_clean();
        let archive = scene.archive();
        assert_eq!(archive.processes()[3..5], ["MPI Rank 1 of world 2", "MPI Rank 0 of world 3"]);
        assert_eq!(archive.traffic(), (0..6).map(|rank| ((rank, rank ^ 1), (3, 892))).collect());
    }
}

#[test]
fn launchers_appear_on_request() {
    for scene in Scene::both() {
        scene.build(Mpi::OpenMpi4, "ring.c", "");
        scene.trace(&format!("--all-processes {} ./app", Mpi::OpenMpi4.launcher(2))).is_clean();
        let archive = scene.archive();
        assert!(
            matches!(archive.processes()[..], ["MPI Rank 0", "MPI Rank 1", launcher] if launcher.starts_with("mpirun"))
        );
        assert!(archive.all("THREAD_BEGIN").any(|begin| begin.process() == 0));
    }
}

#[test]
fn trivial_queries_are_traced_on_request() {
    for scene in Scene::both() {
        scene.build(Mpi::Mpich4, "ring.c", "");
        let outcome = scene.trace(&format!("-f 'MPI_Wt*' -f MPI_Nothing {} ./app", Mpi::Mpich4.launcher(2))).exits(0);
        outcome.says("-f 'MPI_Nothing' matches no function");
        assert_eq!(["MPI_Wtime", "MPI_Comm_rank"].map(|name| scene.archive().calls(name)), [4, 0]);
    }
}

#[test]
fn an_outsider_with_the_same_library_is_not_recorded() {
    let scene = Scene::default();
    scene.build(Mpi::Mpich4, "ring.c", "").build(Mpi::Mpich4, "throws.cpp", "-o outsider");
    let launcher = Mpi::Mpich4.launcher(2);
    let mut job =
        scene.start(&format!("rtrace run -o out sh -c '{launcher} ./app; until [ -e done ]; do sleep 0.05; done'"));
    job.await_output("token");
    // A return probe in the outsider would make its exception abort.
    assert_eq!(scene.run(&format!("{launcher} ./outsider error && touch done")).exits(0).stdout, "caught 6\n");
    job.finish().is_clean();
    assert_eq!(scene.archive().calls("MPI_Init"), 2);
}

#[test]
fn processes_that_outlive_the_job_are_listed_and_detached() {
    let scene = Scene::default();
    let mut job = scene
        .start("rtrace run -o out sh -c 'sleep 600 & echo $! > pid; until grep -q ^sleep /proc/$!/comm; do :; done'");
    let outcome = job.finish().exits(0);
    let pid = scene.read("pid");
    outcome.says(&format!("still running, and no longer traced: sleep ({})", pid.trim()));
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.trim())).unwrap();
    assert!(status.contains("TracerPid:\t0\n") && status.contains("sleeping"), "{status}");
    assert_eq!(scene.archive().all("PROGRAM_END").filter(|end| end.word("Exit status") == "UNDEFINED").count(), 1);
}

#[test]
fn the_overhead_counts_single_steps() {
    let scene = Scene::default();
    scene.trace("--keep-spool true").is_clean();
    let cost = scene.run("grep -ao 'step\":[0-9]*' out/rtrace.spool");
    assert!(cost.figure("step\":") > 0);
}
