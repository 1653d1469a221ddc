//! Behaviour that only the in-process probes have. The tests in `mpi.rs` run with both kinds of probe.

use nix::sys::signal::{Signal, kill};
use rtrace_tests::{Archive, Mpi, Scene, program, wait_until};

pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=$PWD";

/// A scene whose folder belongs to the user `nobody`, and has a copy of rtrace.
pub fn unprivileged_scene() -> Scene {
    let scene = Scene::default();
    scene.run("cp $(command -v rtrace) . && chown 65534 .").exits(0);
    scene
}

#[test]
fn without_privilege_or_daemon_rtrace_falls_back_to_fast_and_says_what_is_left_out() {
    for mpi in Mpi::DEBIAN {
        let scene = unprivileged_scene();
        scene.build(mpi, "random.c", "-g");
        for seed in 0..4 {
            let outcome =
                scene.run(&format!("{AS_NOBODY} ./rtrace run -o out --force {} ./app {seed}", mpi.launcher(3)));
            assert!(
                outcome.is_clean().stderr.starts_with("rtrace: no privilege and no daemon: all is recorded inside")
            );
            let archive = scene.meets_expectations(3, true);
            assert!(archive.all("PROGRAM_END").all(|end| end.number("Exit status") == 0));
            assert!(archive.all("ENTER").any(|call| call.text.contains("random.c:")));
        }
        scene.build(mpi, "threads.c", "");
        scene.run(&format!("{AS_NOBODY} ./rtrace run -o out --force {} ./app", mpi.launcher(2))).is_clean();
        assert_eq!(scene.meets_expectations(2, false).defined("LOCATION").count(), 8);
    }
}

#[test]
fn without_ebpf_two_jobs_are_two_worlds_and_a_crash_loses_no_earlier_event() {
    let (scene, launcher) = (unprivileged_scene(), Mpi::Mpich4.launcher(2));
    scene.build(Mpi::Mpich4, "ends_badly.c", "-o bad").build(Mpi::Mpich4, "ring.c", "");
    scene.run(&format!("{AS_NOBODY} ./rtrace run -o out sh -c '{launcher} ./app & {launcher} ./app; wait'")).is_clean();
    assert_eq!(scene.archive().traffic(), (0..4).map(|rank| ((rank, rank ^ 1), (3, 892))).collect());
    scene.run(&format!("{AS_NOBODY} ./rtrace run -o out --force {launcher} ./bad crash"));
    assert_eq!(scene.archive().traffic(), [((0, 1), (1, 4)), ((1, 0), (1, 4))].into());
    let empty = scene.run(&format!("{AS_NOBODY} ./rtrace run -o out --force false")).exits(1);
    assert!(!empty.says("no MPI call was seen").stderr.contains("still running"));
}

#[test]
fn fast_works_where_no_folder_can_store_the_library() {
    let (scene, mpi) = (unprivileged_scene(), Mpi::Mpich4);
    scene.build(mpi, "ring.c", "");
    let job = format!("TMPDIR=$PWD/.cache ./rtrace run --fast -o out --force {} ./app", mpi.launcher(2));
    for user in [AS_NOBODY, "SUDO_UID=65534 SUDO_GID=65534"] {
        let mount = "mkdir -p .cache; mount -t tmpfs -o noexec,uid=65534 none .cache";
        let outcome = scene.run(&format!("unshare -m sh -c '{mount}; {user} {job}'")).is_clean();
        assert!(!outcome.stderr.contains("ld.so"), "{}", outcome.stderr);
        assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
    }
}

#[test]
fn another_profiling_tool_goes_on_working_whether_preloaded_or_linked() {
    for mpi in Mpi::all() {
        let scene = Scene::fast();
        scene.build(mpi, "tool.c", "-shared -fPIC -o libtool.so");
        for (before, flags) in [
            ("LD_PRELOAD=./libtool.so", String::new()),
            ("", program("tool.c")),
            ("", "-fno-plt -Wl,-z,now ./libtool.so".into()),
        ] {
            scene.build(mpi, "ring.c", &flags);
            let outcome = scene.run(&format!("{before} rtrace run --fast --force -o out {} ./app", mpi.launcher(2)));
            assert_eq!(outcome.is_clean().stdout.matches("the tool saw 1\n").count(), 2);
            assert_eq!(["MPI_Init", "MPI_Send"].map(|name| scene.archive().calls(name)), [2, 2]);
        }
    }
}

#[test]
fn a_program_without_mpi_finds_none() {
    let scene = Scene::fast();
    scene.compile("gcc", "seeks_mpi.c", "").trace_unchanged("", "./app").is_clean();
    scene.trace_unchanged("", "ls /proc/self/fd").is_clean();
}

#[test]
fn signals_forks_and_ignored_arguments_do_no_harm() {
    for mpi in Mpi::all() {
        let (scene, job) = (Scene::fast(), |way| format!("{} ./app {way}", mpi.launcher(1)));
        scene.build(mpi, "unruly.c", "").trace_unchanged("", &job("signals")).is_clean();
        assert_eq!(scene.archive().calls("MPI_Send"), 200_000);
        scene.trace_unchanged("", &job("forks")).is_clean();
        assert_eq!(
            [0, 1].map(|process| scene.archive().outline(process)),
            ["MPI_Init MPI_Op_create MPI_Reduce_local MPI_Finalize", "MPI_Get_version"]
        );
        // The standard ABI's library translates each handle, and crashes on an ignored one even untraced.
        if !matches!(mpi, Mpi::Standard) {
            scene.trace_unchanged("", &job("ignored")).is_clean();
        }
    }
}

#[test]
fn a_rank_takes_no_page_faults_on_its_ring() {
    let (scene, mpi) = (Scene::fast(), Mpi::Mpich4);
    let outcome = scene.build(mpi, "unruly.c", "").trace_ranks(mpi, 1, "./app pages").is_clean();
    // The calls wrap around the ring, and so touch all of its 512 pages.
    assert!(outcome.figure("page faults:") < 50, "{}", outcome.stdout);
}

#[test]
fn address_sanitizer_reports_nothing() {
    let (scene, mpi) = (Scene::fast(), Mpi::OpenMpi4);
    scene.build(mpi, "collectives.c", "-fsanitize=address");
    scene.run(&format!("ASAN_OPTIONS=detect_leaks=0 rtrace run --fast -o out {} ./app", mpi.launcher(3))).is_clean();
    scene.meets_expectations(3, true);
}

#[test]
fn folded_polls_end_with_their_function_and_survive_a_crash() {
    let (scene, launcher) = (Scene::fast(), Mpi::Mpich4.launcher(1));
    let polls = |archive: &Archive| archive.all("ENTER").filter_map(|enter| enter.attribute("Polls")).sum::<u64>();
    scene.build(Mpi::Mpich4, "unruly.c", "").trace(&format!("-f look {launcher} ./app polls")).is_clean();
    let archive = scene.archive();
    let inside = |look: &rtrace_tests::Span<'_>| {
        archive
            .all("ENTER")
            .filter(|enter| (look.enter.time..look.leave.time).contains(&enter.time))
            .filter_map(|enter| enter.attribute("Polls"))
            .sum::<u64>()
    };
    assert_eq!(archive.spans("look").iter().map(inside).collect::<Vec<_>>(), [3, 3]);
    scene.trace(&format!("{launcher} ./app dies")).says("died of SIGKILL");
    assert!(scene.archive().outline(0).ends_with("MPI_Iprobe MPI_Iprobe?") && polls(&scene.archive()) == 3);
}

#[test]
fn uprobes_take_over_where_the_environment_is_cleared() {
    let (scene, mpi) = (Scene::fast(), Mpi::Mpich4);
    let job = format!("{} ./app : -n 1 env -u LD_PRELOAD ./app", mpi.launcher(1));
    scene.build(mpi, "ring.c", "").trace(&job).is_clean();
    assert_eq!(scene.archive().traffic(), [((0, 1), (3, 892)), ((1, 0), (3, 892))].into());
}

#[test]
fn a_small_ring_loses_nothing_unless_the_recorder_is_stopped() {
    let (scene, mpi) = (Scene::fast(), Mpi::OpenMpi4);
    scene
        .build(mpi, "flood.c", "")
        .trace(&format!("--buffer-size 16K {} ./app pairs 20000", mpi.launcher(2)))
        .is_clean();
    assert_eq!(scene.archive().traffic()[&(0, 1)].0, 10_000);

    let job = format!("exec {} ./app 60000 $(pgrep -P $PPID rt-recorder)", mpi.launcher(2));
    scene
        .build(mpi, "overflow.c", "")
        .trace(&format!("--buffer-size 64K sh -c '{job}'"))
        .exits(0)
        .says("events were lost");
    let archive = scene.archive();
    let lost: u64 = archive.all("ENTER").filter_map(|gap| gap.attribute("LostEvents")).sum();
    let edges = archive.all("ENTER").chain(archive.all("LEAVE"));
    let kept =
        edges.filter(|edge| edge.name("Region") != "EVENTS LOST" && edge.attribute("EndUnseen").is_none()).count();
    assert_eq!(kept as u64 + lost, 4 * (60_000 + 2));
}

#[test]
fn the_job_outlives_a_killed_recorder() {
    let (scene, mpi) = (Scene::fast(), Mpi::Mpich4);
    let job = scene
        .build(mpi, "steady.c", "")
        .start_job(&format!("rtrace run --fast --buffer-size 16K -o out {} ./app", mpi.launcher(4)));
    wait_until("there are calls", || std::fs::metadata(scene.path("out/rtrace.spool")).unwrap().len() > 100_000);
    let recorder = scene.run(&format!("printf 'pid '; pgrep -P {} rt-recorder", job.pid())).figure("pid");
    kill(nix::unistd::Pid::from_raw(recorder as i32), Signal::SIGKILL).unwrap();
    scene.stop_job(job);
    assert!(!scene.archive().traffic().is_empty());
}

#[test]
fn the_summary_suggests_the_default_when_uprobes_cost_much() {
    for scene in Scene::both() {
        scene.build(Mpi::Mpich4, "flood.c", "");
        let outcome = scene.trace_ranks(Mpi::Mpich4, 1, "./app null 300000").is_clean();
        assert_eq!(outcome.stderr.contains("hint:"), !scene.is_fast(), "{}", outcome.stderr);
    }
}
