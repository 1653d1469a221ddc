//! Jobs under resource limits and system call filters.

use rtrace_tests::{Mpi, Scene, program};

/// Command prefixes for a user with eBPF and for one without.
const USERS: [&str; 2] = ["env", "setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=$PWD"];
/// With these settings, MPICH itself needs no file of over 500 kB.
const SMALL_FILES: &str = "export UCX_TLS=self,sysv MPIR_CVAR_NOLOCAL=1; ulimit -f 1000";

/// A scene whose folder both users can write to, with a copy of rtrace in it.
fn scene_with(mpi: Mpi, source: &str) -> Scene {
    let scene = Scene::default();
    scene.build(mpi, source, "&& cp $(command -v rtrace) . && chown 65534 .");
    scene
}

#[test]
fn calls_are_recorded_with_little_address_space() {
    for mpi in Mpi::DEBIAN {
        let (scene, job) = (scene_with(mpi, "ring.c"), mpi.launcher(2));
        for (user, options) in [(USERS[0], "--fast"), (USERS[0], ""), (USERS[1], ""), (USERS[1], "--buffer-size 128M")]
        {
            scene
                .run(&format!("rm -rf out; ulimit -v 500000; {user} ./rtrace run -o out {options} {job} ./app"))
                .is_clean();
            assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
            assert!(scene.claims_all_communication());
        }
    }
}

#[test]
fn calls_are_recorded_where_files_must_be_small() {
    let (scene, job) = (scene_with(Mpi::Mpich4, "ring.c"), Mpi::Mpich4.launcher(2));
    for line in [
        format!("./rtrace run -o out {job} ./app"),
        format!("./rtrace run --fast -o out {job} ./app"),
        format!("{} {job} ./rtrace exec -o out ./app", USERS[1]),
    ] {
        scene.run(&format!("rm -rf out; {SMALL_FILES}; {line}")).is_clean();
        assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
    }
}

#[test]
fn a_spool_that_reaches_the_file_size_limit_is_kept_and_the_job_goes_on() {
    let (scene, job) = (scene_with(Mpi::Mpich4, "flood.c"), Mpi::Mpich4.launcher(1));
    let line = format!("rtrace run --fast --keep-spool -o out sh -c '{job} ./app null 200000 && echo done'");
    assert!(scene.run(&format!("{SMALL_FILES}; {line}")).says("File too large").stdout.ends_with("done\n"));
    scene.run("ulimit -f 10; rtrace recover --force out").exits(125).says("the spool is kept");
    scene.run("rtrace recover --force out").exits(0).says("cut short");
    assert_eq!(scene.archive().calls("MPI_Init"), 1);
    scene.run("ulimit -f 10; rtrace report out --html page.html").exits(125).says("File too large");
}

#[test]
fn the_job_gets_no_signal_for_a_write_of_rtrace_and_the_usual_one_for_its_own() {
    let scene = Scene::default();
    scene.run("ulimit -f 20; rtrace run --fast -o out true").exits(125).says("raise `ulimit -f`");
    // stderr is a file that is over the limit, so rtrace cannot write its line about the missing privilege.
    scene.run("cp $(command -v rtrace) . && chown 65534 . && truncate -s 1M full").exits(0);
    let line = format!("ulimit -f 1000; {} ./rtrace exec -o other sh -c 'sleep 0.3; echo done' 2>>full", USERS[1]);
    assert_eq!(scene.run(&line).stdout, "done\n");
    for (before, code) in [("", 128 + 25), ("trap '' XFSZ;", 1)] {
        scene.run(&format!("{before} ulimit -f 1000; rtrace run --force -o out truncate -s 1M large")).exits(code);
    }
}

#[test]
fn a_job_with_an_allow_list_of_system_calls_is_unharmed() {
    for scene in Scene::both() {
        scene.build(Mpi::Mpich4, "limited.c", "");
        let outcome =
            scene.trace(&format!("-f twice -f install_filter {} ./app calls", Mpi::Mpich4.launcher(2))).is_clean();
        assert!(outcome.stdout.contains("sum 6\n"));
        assert_eq!(["twice", "MPI_Allreduce", "MPI_Finalize"].map(|name| scene.archive().calls(name)), [2; 3]);
    }
}

#[test]
fn where_seccomp_would_see_return_probes_a_job_with_a_filter_has_none() {
    for mpi in Mpi::DEBIAN {
        let (scene, launcher) = (Scene::default(), mpi.launcher(1));
        scene.build(mpi, "limited.c", &format!("&& gcc {} -o filtered", program("linux_4_18.c")));
        for (job, output) in [
            ("./app nothing", "sum 2\n"),
            ("./app calls", "no return probe\nsum 2\n"),
            ("./filtered ./app nothing", "no return probe\nsum 2\n"),
        ] {
            let outcome = scene
                .run(&format!("RTRACE_PROBES=seccomp rtrace run --probes uprobes -o out --force {launcher} {job}"));
            assert_eq!(outcome.exits(0).stdout, output);
            assert_eq!(scene.archive().all("MPI_COLLECTIVE_END").count(), 1);
        }
    }
}

#[test]
fn uprobes_take_over_in_another_network_namespace() {
    let scene = Scene::fast();
    let job = format!("ip link set lo up; {} ./app", Mpi::Mpich4.launcher(2));
    scene.build(Mpi::Mpich4, "ring.c", "").trace(&format!("unshare --net sh -c '{job}'")).is_clean();
    assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
}

#[test]
fn a_process_in_which_recording_cannot_start_is_named() {
    let (scene, job) = (scene_with(Mpi::Mpich4, "limited.c"), Mpi::Mpich4.launcher(2));
    for user in USERS {
        for (lack, cause) in [("files", "Too many open files"), ("memory", "Cannot allocate memory")] {
            let outcome =
                scene.run(&format!("rm -rf out; {user} ./rtrace run --fast -o out {job} ./app {lack}")).exits(0);
            let text = format!(", rank 1) are missing: recording could not start in the process: {cause}");
            let outcome = outcome.says("note: calls of app (process ").says(&text);
            assert_eq!((&*outcome.stdout, outcome.stderr.matches("note:").count()), ("sum 6\n", 1));
            assert!(!scene.claims_all_communication());
        }
    }
    let line = format!("rm -rf out; {SMALL_FILES}; ulimit -f 200; rtrace run --fast -o out {job} ./app calls");
    scene.run(&line).exits(0).says(", rank 0)").says(", rank 1)").says("raise `ulimit -f`");
    assert!(!scene.claims_all_communication());
}
