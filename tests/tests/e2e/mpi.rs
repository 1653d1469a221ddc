//! Each family of MPI calls, against what the program's own queries say.

use rtrace_tests::{Archive, Mpi, Scene};
use std::collections::BTreeSet;

fn check_with_each_library(source: &str, ranks: usize, also: impl Fn(Archive)) {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, source, "").trace_ranks(mpi, ranks, "./app").is_clean();
        also(scene.meets_expectations(ranks, true));
        assert!(scene.claims_all_communication());
    }
}

#[test]
fn communicators() {
    check_with_each_library("communicators.c", 4, |archive| {
        let named = archive.defined("COMM").find(|comm| comm.name("Name") == "solver é").unwrap();
        assert_eq!(named.name("Parent"), "MPI_COMM_WORLD");
        assert_eq!(archive.all("COMM_DESTROY").count(), archive.calls("MPI_Comm_free"));
    });
}

#[test]
fn datatypes() {
    check_with_each_library("datatypes.c", 2, drop);
}

#[test]
fn point_to_point() {
    check_with_each_library("point_to_point.c", 2, |archive| {
        assert_eq!(archive.all("MPI_REQUEST_CANCELLED").count(), 4);
        // Each rank frees one send's request.
        assert_eq!(archive.all("MPI_ISEND_COMPLETE").count() + 2, archive.all("MPI_ISEND").count());
    });
}

#[test]
fn truncated_messages_are_dropped_and_counted() {
    for (scene, mpi) in Scene::all() {
        scene
            .build(mpi, "point_to_point.c", "")
            .trace_ranks(mpi, 2, "./app truncate")
            .exits(0)
            .says("8 sends and receives have no");
        scene.meets_expectations(2, true);
    }
}

#[test]
fn wildcards_with_ignored_statuses() {
    check_with_each_library("wildcards.c", 4, drop);
    let (scene, mpi) = (Scene::default(), Mpi::Cm4);
    scene.build(mpi, "wildcards.c", "").trace_ranks(mpi, 4, "./app").is_clean();
    scene.meets_expectations(4, true);
}

#[test]
fn extensions_give_records_or_mark_the_communication_incomplete() {
    for scene in Scene::both() {
        scene.build(Mpi::OpenMpi4, "extensions.c", "").trace_ranks(Mpi::OpenMpi4, 2, "./app").is_clean();
        scene.meets_expectations(2, true);
        assert!(scene.claims_all_communication());
        let outcome = scene.build(Mpi::Mpich4, "extensions.c", "").trace_ranks(Mpi::Mpich4, 2, "./app").exits(0);
        outcome.says("rtrace does not follow MPI_Pready_range, MPI_Precv_init");
        assert!(!scene.claims_all_communication());
    }
}

/// One thread may reuse the other's request before rtrace has read it. That loses records, but never gives a wrong one.
#[test]
fn wildcards_with_ignored_statuses_in_two_threads() {
    for (scene, mpi) in Scene::all() {
        let outcome = scene.build(mpi, "wildcards.c", "").trace_ranks(mpi, 3, "./app threads").exits(0);
        let (expected, found) = (scene.read("expected.0"), scene.archive().transcript(0));
        for tag in ["tag=0", "tag=1"] {
            let [expected, found] =
                [&expected, &found].map(|text| text.lines().filter(|line| line.contains(tag)).collect::<Vec<_>>());
            assert!(expected.starts_with(&found), "{found:?}");
            assert!(expected == found || outcome.stderr.contains("since several senders fit"), "{}", outcome.stderr);
        }
    }
}

#[test]
fn threads() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "threads.c", "").trace_ranks(mpi, 2, "./app").is_clean();
        assert_eq!(scene.meets_expectations(2, false).defined("LOCATION").count(), 8 + 2 * mpi.own_threads());
    }
}

#[test]
fn collectives() {
    check_with_each_library("collectives.c", 3, drop);
}

#[test]
fn sessions() {
    for (scene, mpi) in Scene::all().filter(|(_, mpi)| mpi.has_sessions()) {
        scene.build(mpi, "sessions.c", "").trace_ranks(mpi, 3, "./app").is_clean();
        scene.meets_expectations(3, true);
    }
}

/// `RTRACE_TEST_SEEDS` sets the number of programs.
#[test]
fn random_programs() {
    let seeds = std::env::var("RTRACE_TEST_SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "random.c", "");
        // Seed 159 leaves a stale request of another communicator on Open MPI's stack.
        for seed in (0..seeds).chain([159]) {
            println!("seed {seed}");
            let ranks = 2 + seed % 3;
            scene.trace_ranks(mpi, ranks, &format!("./app {seed}")).is_clean();
            scene.meets_expectations(ranks, true);
        }
    }
}

#[test]
fn spawned_and_connected_worlds_join_the_archive() {
    // Debian's MPICH cannot spawn, and conda-forge's often hangs after it has. Open MPI 5 cannot over UCX's shared memory.
    for (scene, mpi) in Scene::all().filter(|&(_, mpi)| mpi.is_open_mpi() && mpi != Mpi::Ucx5) {
        let printed = scene.build(mpi, "spawns.c", "").trace_ranks(mpi, 2, "./app").is_clean().stdout;
        let archive = scene.archive();
        let all: String = (0..4).map(|rank| archive.transcript(rank)).collect();
        let received: BTreeSet<_> =
            all.lines().filter_map(|line| Some(line.strip_prefix("recv")?.split_once("] ")?.1)).collect();
        assert_eq!(received, printed.lines().collect());
        assert_eq!(archive.processes(), ["MPI Rank 0", "MPI Rank 1", "MPI Rank 0 of world 2", "MPI Rank 1 of world 2"]);
        let spawned = "\
            create [0,1|2,3]\n\
            send [0,1|2,3] peer=1 tag=1 bytes=8\n\
            recv [0,1|2,3] peer=1 tag=2 bytes=12\n\
            create [2,3,0,1]\n\
            collective [2,3,0,1] BCAST root=2 sent=0 received=4\n";
        let connected = "\
            collective [2,3,0,1] BARRIER root=NONE sent=0 received=0\n\
            create [0,1|2,3]\n\
            send [0,1|2,3] peer=1 tag=5 bytes=24\n\
            recv [0,1|2,3] peer=1 tag=6 bytes=28\n";
        assert_eq!(archive.transcript(1), [spawned, connected].concat());
        assert_eq!(["MPI_Publish_name", "MPI_Lookup_name", "MPI_Open_port"].map(|name| archive.calls(name)), [1; 3]);
    }
}

#[test]
fn unsuccessful_polls_are_folded() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "polls.c", "").trace_ranks(mpi, 1, "./app 1.2").says(" 0 lost");
        let tests: u64 = scene.read("tests").parse().unwrap();
        let archive = scene.archive();
        let folds =
            archive.all("ENTER").zip(archive.all("LEAVE")).filter(|(enter, _)| enter.attribute("Polls").is_some());
        let folds: Vec<_> = folds
            .map(|(enter, leave)| {
                (
                    enter.name("Region"),
                    enter.attribute("Polls").unwrap(),
                    enter.attribute("PollTime").unwrap(),
                    leave.time - enter.time,
                )
            })
            .collect();
        let polls =
            |named: &[&str]| folds.iter().filter(|fold| named.contains(&fold.0)).map(|fold| fold.1).sum::<u64>();
        assert_eq!(polls(&["MPI_Test"]), tests);
        assert_eq!(polls(&["MPI_Testall + MPI_Iprobe", "MPI_Testall", "MPI_Iprobe"]), 2000);
        assert_eq!((archive.calls("MPI_Testany"), polls(&["MPI_Testany"]), polls(&["MPI_Improbe"])), (20, 20, 7));
        assert!(folds.len() < tests as usize / 20, "{} folds", folds.len());
        assert!(
            folds
                .iter()
                .all(|&(_, count, busy, span)| span <= 1_000_000_000
                    && if count > 1 { busy < span } else { busy == span })
        );
    }
}

#[test]
fn polls_are_kept_on_request() {
    for scene in Scene::both() {
        scene.build(Mpi::Mpich4, "polls.c", "");
        scene.trace(&format!("--keep-polls {} ./app 0.01", Mpi::Mpich4.launcher(1))).says(" 0 lost");
        assert_eq!(
            ["MPI_Test", "MPI_Iprobe"].map(|name| scene.archive().calls(name)),
            [scene.read("tests").parse().unwrap(), 1000]
        );
    }
}

#[test]
fn one_sided() {
    check_with_each_library("one_sided.c", 2, |archive| {
        assert_eq!(archive.listing(0, &["RMA"]).replace("Window: , ", ""), include_str!("one_sided.txt"));
    });
}

#[test]
fn files() {
    check_with_each_library("files.c", 2, |archive| assert_eq!(archive.listing(0, &["IO"]), include_str!("files.txt")));
}
