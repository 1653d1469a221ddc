//! Single uprobes, in both builds of the probes. `cargo xtask vm` runs these on a kernel that has no others.

use rtrace_tests::{Mpi, Scene};

/// On such a kernel the first is left for rtrace to find.
const WAYS: [&str; 2] = ["env RTRACE_PROBES=${RTRACE_TEST_PROBES-single}", "env RTRACE_PROBES=plain"];

#[test]
fn doctor_names_the_path() {
    assert!(Scene::default().run(&format!("{} rtrace doctor", WAYS[0])).exits(0).stdout.contains("single uprobes"));
}

#[test]
fn run_records_calls_and_functions() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    for (way, source) in WAYS.into_iter().zip(["ring.c", "wildcards.c"]) {
        let ranks = if source == "ring.c" { 2 } else { 4 };
        scene
            .build(mpi, source, "")
            .run(&format!("{way} rtrace run -o out --force -f main {} ./app", mpi.launcher(ranks)))
            .is_clean();
        let archive = if source == "ring.c" { scene.archive() } else { scene.meets_expectations(ranks, true) };
        assert!(archive.calls("main") == ranks && archive.traffic().contains_key(&(1, 0)));
    }
}

#[test]
fn calls_come_within_reach_when_a_library_imports_them() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let library =
        "echo 'void MPI_Barrier(int); void later() { MPI_Barrier(0x44000000); }' | gcc -shared -x c - -o later.so";
    scene.build(mpi, "loads_later.c", &format!("&& {library}"));
    scene.run(&format!("{} rtrace run -o out {} ./app", WAYS[0], mpi.launcher(1))).is_clean();
    assert_eq!(scene.archive().outline(0), "MPI_Init MPI_Barrier MPI_Finalize");
}

#[test]
fn attach_explains_a_deadlock_and_follows_functions() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let job = scene.build(mpi, "deadlock.c", "").start_job(&format!("{} ./app recv", mpi.launcher(2)));
    let attach =
        |way, options: &str, pid| scene.run(&format!("{way} rtrace attach -o out --force {options} -p {pid}")).exits(0);
    attach(WAYS[0], "--duration 100ms", job.pid()).says("MPI Rank 1  MPI_Recv from 0 tag 41");
    nix::sys::signal::kill(job.pid(), nix::sys::signal::Signal::SIGTERM).unwrap();
    let job = scene.compile("gcc", "ticks.c", "-O1").start_job("./app");
    for way in WAYS {
        attach(way, "--duration 2s -f tick --sched", job.pid());
        assert!(scene.archive().calls("tick") > 3);
    }
    scene.stop_job(job);
}

#[test]
fn the_daemon_serves_a_user_and_lets_a_setuid_program_go() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    scene.build(
        mpi,
        "ring.c",
        &format!(
            "&& gcc {} -o ids && chmod u+s ids && cp $(command -v rtrace) . && chown 1 .",
            rtrace_tests::program("ids.c")
        ),
    );
    let daemon = scene.start(&format!("exec {} rtrace daemon", WAYS[0]));
    daemon.await_message("listening");
    let job = format!("sh -c '{} ./app; ./ids'", mpi.launcher(2));
    let outcome = scene.run(&format!("setpriv --reuid 1 --regid 1 --clear-groups ./rtrace run -o out {job}")).exits(0);
    assert!(outcome.says("runs a setuid program").stdout.ends_with("1 0\n"));
    assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
}
