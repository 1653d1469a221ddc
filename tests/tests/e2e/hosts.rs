//! Jobs on two hosts, under `mpirun`.

use rtrace_tests::{Cluster, Mpi, Scene, wait_until};

/// Asserts that the archive shows what `ring.c` does on the two hosts.
#[track_caller]
pub fn is_ring(scene: &Scene) {
    let archive = scene.archive();
    let nodes: Vec<_> = archive.defined("LOCATION_GROUP").map(|rank| rank.name("Parent")).collect();
    assert_eq!(nodes, ["node::a", "node::a", "node::b", "node::b"]);
    assert_eq!(archive.traffic().into_values().map(|(messages, _)| messages).sum::<u64>(), 12);
    assert_eq!(
        (archive.all("MPI_COLLECTIVE_END").count(), &*scene.run("ls -A out").stdout),
        (8, "traces\ntraces.def\ntraces.otf2\n")
    );
}

#[test]
fn exec_and_run_give_one_archive_with_two_nodes() {
    // The point-to-point layer makes no difference to the launcher.
    for (scene, mpi) in Scene::all().filter(|(_, mpi)| !matches!(mpi, Mpi::Ucx4 | Mpi::Cm4 | Mpi::Ucx5)) {
        let (cluster, mpirun) = (Cluster::start(&scene, ""), Cluster::mpirun(mpi));
        cluster.build_ring(mpi);
        let options = format!("-o out --force {} -f \"mai[n ]\"", if scene.is_fast() { "--fast" } else { "" });
        for line in
            [format!("{mpirun} rtrace exec {options} -- ./app"), format!("rtrace run {options} -- {mpirun} ./app")]
        {
            let outcome = cluster.run(&line).is_clean().says("4 ranks on 2 hosts").says("clocks agree within");
            assert_eq!(outcome.stdout, "the token went round 4 ranks\n");
            is_ring(&scene);
            assert_eq!(scene.archive().calls("main"), 4);
        }
        let offsets = scene.run("otf2-print -C out/traces.otf2").exits(0).stdout;
        assert_eq!(offsets.matches("CLOCK_OFFSET").count(), 8 * (1 + mpi.own_threads()));
        scene.run("rtrace merge out").exits(0).says("nothing more to merge");
        assert!(scene.run("rtrace report out --json").json()["quality"]["clock_uncertainty_seconds"].is_f64());
        cluster.run(&format!("{mpirun} rtrace exec -o out -- ./app")).says("pass --force");
        is_ring(&scene);
    }
}

#[test]
fn communicators_and_wildcards_are_right_across_hosts() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let cluster = Cluster::start(&scene, "");
    for source in ["communicators.c", "wildcards.c"] {
        scene.build(mpi, source, "");
        cluster.run(&format!("rtrace run -o out --force -- {} ./app", Cluster::mpirun(mpi))).is_clean();
        scene.meets_expectations(4, true);
    }
}

#[test]
fn spools_are_merged_by_hand_and_a_missing_host_is_named() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let cluster = Cluster::start(&scene, "");
    cluster.build_ring(mpi);
    cluster
        .run(&format!("{} rtrace exec -o raw --no-assemble --spool-dir local -- ./app", Cluster::mpirun(mpi)))
        .exits(0);
    assert_eq!(scene.run("ls raw local | sed 's/[^@]*@//; s/@.//'").stdout, "local:\n\nraw:\na+2.spool\nb+2.spool\n");
    let partial = scene.run("mkdir out; cp raw/*@a@* out; rtrace merge out").exits(0);
    partial.says("no spool from b").says("2 of 4 ranks (2-3)").says("the spools are kept");
    assert_eq!(scene.archive().calls("MPI_Init"), 2);
    scene.run("cp raw/*@b@* out; rtrace merge out").is_clean();
    is_ring(&scene);
    scene
        .run("rtrace run -o other --keep-spool true; cp other/rtrace.spool raw; rtrace merge raw")
        .exits(125)
        .says("of different jobs");
}

#[test]
fn a_rank_that_fails_ends_the_job_as_it_does_untraced() {
    for mpi in Mpi::DEBIAN {
        let scene = Scene::default();
        let cluster = Cluster::start(scene.build(mpi, "ends_badly.c", ""), "");
        let mpirun = Cluster::mpirun(mpi).replace(":2", ":1").replace("-n 4", "-n 2");
        let ways =
            [("crash", "MPI Rank 0 died of SIGSEGV"), ("abort", "MPI Rank 0 called MPI_Abort"), ("exit", "2 ranks")];
        // After an exit, MPICH's launcher lets the other host wait for ever.
        for (way, said) in ways.into_iter().filter(|&(way, _)| mpi.is_open_mpi() || way != "exit") {
            assert_ne!(
                cluster.run(&format!("rtrace run -o out --force -- {mpirun} ./app {way}")).says(said).code,
                Some(0)
            );
            assert_eq!(scene.archive().traffic().len(), 2);
        }
    }
}

#[test]
fn unprivileged_users_can_exec_with_the_daemon_and_without() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    scene.build(mpi, "ring.c", "&& cp $(command -v rtrace) . && chown 1 .");
    let user = format!("setpriv --reuid 1 --regid 1 --clear-groups {} ./rtrace exec -o out --force", mpi.launcher(4));
    let said = scene.run(&format!("{user} ./app")).is_clean().says("4 ranks").stderr;
    assert_eq!(said.matches("no privilege and no daemon").count(), 1);
    let daemon = scene.start("exec rtrace daemon --max-recordings 1");
    daemon.await_message("listening");
    scene.run(&format!("{user} -f main ./app")).is_clean();
    assert_eq!((scene.archive().calls("main"), scene.archive().traffic().len()), (4, 8));
}

#[test]
fn the_recorder_is_unbound_and_the_rank_keeps_its_binding_and_gets_each_signal_once() {
    let scene = Scene::default();
    let masks = "grep -h Cpus_allowed_list /proc/self/status /proc/$(pgrep -P $PPID rt-recorder)/status";
    let printed = scene
        .run(&format!("taskset -c 0 rtrace exec -o out sh -c '{masks}'; grep Cpus_allowed_list /proc/self/status"))
        .stdout;
    let [rank, recorder, all] = printed.lines().collect::<Vec<_>>()[..] else { panic!("{printed}") };
    assert_eq!((rank, recorder), ("Cpus_allowed_list:\t0", all));
    let script = "trap \"echo got\" USR1; kill -USR1 $PPID; sleep 1; kill -USR1 0; sleep 1; exit 7";
    assert_eq!(scene.run(&format!("exec rtrace exec -o out --force sh -c '{script}'")).exits(7).stdout, "got\ngot\n");
    scene.run("rtrace exec -o out --force sh -c 'kill -9 $PPID'");
    wait_until("the recorder has written the archive by itself", || {
        scene.run("ls -A out").stdout == "traces\ntraces.def\ntraces.otf2\n"
    });
    scene.run("rtrace exec true").exits(125).says("name it with -o");
}

/// The two clusters have the same host names and pids, and Open MPI names its temporary folders after those.
#[test]
fn two_test_clusters_keep_their_temporary_files_apart() {
    let [first, second] = [Scene::default(), Scene::default()].map(|scene| {
        let job = format!("{} printenv OMPI_MCA_orte_top_session_dir", Cluster::mpirun(Mpi::OpenMpi4));
        Cluster::start(&scene, "").run(&job).exits(0).stdout
    });
    assert!(!first.is_empty() && first.lines().all(|folder| !second.contains(folder)), "{first}{second}");
}
