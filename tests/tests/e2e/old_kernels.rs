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
            .run(&format!("{way} rtrace run --probes uprobes -o out --force -f main {} ./app", mpi.launcher(ranks)))
            .is_clean();
        let archive = if source == "ring.c" { scene.archive() } else { scene.meets_expectations(ranks, true) };
        assert!(archive.calls("main") == ranks && archive.traffic().contains_key(&(1, 0)));
    }
}

#[test]
fn hot_probes_move_into_the_process() {
    let scene = Scene::default();
    scene.compile("gcc", "hot.c", "-O2");
    for way in WAYS {
        let outcome = scene.run(&format!("{way} rtrace -v run -o out --force -f leaf -f round_of_work ./app 4 5000"));
        outcome.is_clean().says("probes in app are patches");
        assert_eq!(["leaf", "round_of_work"].map(|name| scene.archive().calls(name)), [20_000, 4]);
    }
}

#[test]
fn an_openmp_runtime_has_few_enough_probes_to_move() {
    let scene = Scene::default();
    let outcome =
        scene.compile("gcc", "many_tasks.c", "-O2 -fopenmp").run(&format!("{} rtrace -v run -o out ./app", WAYS[0]));
    outcome.is_clean().says("probes in libgomp.so");
}

#[test]
fn calls_come_within_reach_when_a_library_imports_them() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let library =
        "echo 'void MPI_Barrier(int); void later() { MPI_Barrier(0x44000000); }' | gcc -shared -x c - -o later.so";
    scene.build(mpi, "loads_later.c", &format!("&& {library}"));
    scene.run(&format!("{} rtrace run --probes uprobes -o out {} ./app", WAYS[0], mpi.launcher(1))).is_clean();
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
    let outcome = scene
        .run(&format!("setpriv --reuid 1 --regid 1 --clear-groups ./rtrace run --probes uprobes -o out {job}"))
        .exits(0);
    assert!(outcome.says("runs a setuid program").stdout.ends_with("1 0\n"));
    assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
}

/// Before Linux 6.1, the kernel prints a warning for a hash map that allocates.
#[test]
fn the_plain_probes_preallocate_their_hash_maps() {
    let scene = Scene::default();
    let maps = "cat /proc/$(pgrep -P $PPID rt-helper)/fdinfo/* | grep -A4 -x \"map_type:.1\" | grep map_flags";
    let flags = scene.run(&format!("{} rtrace run -o out sh -c '{maps}'", WAYS[1])).exits(0).stdout;
    assert!(flags.lines().count() >= 10 && flags.lines().all(|line| line.ends_with("\t0x0")), "{flags}");
}

/// `cargo xtask vm --suite bullseye without_ebpf::` runs these on Linux 5.10.
mod without_ebpf {
    use rtrace_tests::{Mpi, Scene, program};

    const USERS: [&str; 2] =
        ["./linux_4_18", "./linux_4_18 setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=$PWD"];

    fn scene_with(source: &str) -> Scene {
        let (scene, filter) = (Scene::default(), program("linux_4_18.c"));
        let rest = format!("-g && gcc {filter} -o linux_4_18 && cp $(command -v rtrace) . && chown 65534 .");
        scene.build(Mpi::Mpich4, source, &rest);
        scene
    }

    #[test]
    fn fast_needs_nothing_that_linux_4_18_lacks() {
        let (scene, launcher) = (scene_with("ring.c"), Mpi::Mpich4.launcher(2));
        // Under emulation, the sampler cannot keep up with the default rate.
        let options = "--fast --sample-rate 5 -o out";
        let (run, exec) = (format!("./rtrace run {options} {launcher}"), format!("{launcher} ./rtrace exec {options}"));
        // The last has all that the running kernel has.
        for (user, line) in [(USERS[0], &run), (USERS[0], &exec), (USERS[1], &run), (USERS[1], &exec), ("", &run)] {
            scene.run(&format!("rm -rf out; {user} {line} ./app")).is_clean();
            let archive = scene.archive();
            assert_eq!(archive.traffic(), [((0, 1), (3, 892)), ((1, 0), (3, 892))].into());
            assert_eq!(archive.all("PROGRAM_END").map(|end| end.number("Exit status")).collect::<Vec<_>>(), [0, 0]);
            assert!(archive.all("ENTER").any(|call| call.text.contains("ring.c:")));
        }
        scene.run("./linux_4_18 ./rtrace run -o other true").exits(125).says("no pidfd_open()").says("--fast");
    }

    #[test]
    fn the_end_of_a_killed_rank_is_seen_while_the_job_goes_on() {
        let (scene, launcher) = (scene_with("unruly.c"), Mpi::Mpich4.launcher(1));
        let job = format!("sh -c '{launcher} ./app dies; sleep 1; {launcher} ./app pages'");
        let outcome = scene.run(&format!("{} ./rtrace run -o out {job}", USERS[1])).exits(0);
        assert!(outcome.figure("page faults:") < 50, "{}", outcome.stdout);
        let report = scene.run("otf2-print out/traces.otf2 | grep ^PROGRAM_ | cut -d' ' -f1").exits(0).stdout;
        assert_eq!(report, "PROGRAM_BEGIN\nPROGRAM_END\nPROGRAM_BEGIN\nPROGRAM_END\n");
    }
}

#[test]
fn system_calls_and_openmp_tasks_are_recorded() {
    let scene = Scene::default();
    scene.compile("gcc", "copies.c", "-O1 -w");
    for way in WAYS {
        scene.run(&format!("{way} rtrace run --io --locks -o out --force ./app")).is_clean();
        let archive = scene.archive();
        let mut files = archive.defined("IO_REGULAR_FILE").map(|file| file.name("Name"));
        assert!(files.any(|name| name.starts_with('/') && name.ends_with("/data/raw")));
        assert_eq!(["pwrite", "writev", "copy_file_range"].map(|name| archive.calls(name)), [1, 1, 2]);
    }
    scene
        .compile("gcc", "omp_tasks.c", "-O1 -fopenmp")
        .run(&format!("{} rtrace run -o out --force ./app", WAYS[1]))
        .is_clean();
    assert_eq!(scene.archive().tasks().iter().map(|(_, after)| after.len()).sum::<usize>(), 14);
}
