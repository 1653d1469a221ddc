//! The job behaves as it does untraced.

use rtrace_tests::{Mpi, Outcome, Scene, program};

const AS_NOBODY: &str = "SUDO_UID=65534 SUDO_GID=65534";

/// Runs the command with and without rtrace, each time after `before`, and returns the traced outcome.
#[track_caller]
fn is_unchanged(scene: &Scene, before: &str, command: &str) -> Outcome {
    let plain = scene.run(&format!("{before} {command}"));
    let traced = scene.run(&format!("{before} {} -o out --force -- {command}", scene.rtrace_run()));
    assert_eq!((&traced.stdout, traced.code), (&plain.stdout, plain.code), "{}", traced.stderr);
    traced
}

#[test]
fn streams_environment_descriptors_and_limits_are_unchanged() {
    for (scene, added) in [(Scene::uprobes(), "none"), (Scene::default(), "LD_PRELOAD|ASAN_OPTIONS|RTRACE_RECORDER")] {
        let rest = "ls /proc/self/fd; ulimit -n; nice; umask; echo error >&2; exit 42";
        let job = format!("sh -c 'cat; env | sort | grep -vE \"^({added})=\"; {rest}'");
        let outcome = is_unchanged(&scene, "ulimit -Sn 500; exec 7</dev/null; echo input |", &job).exits(42);
        assert!(outcome.stdout.starts_with("input\n") && outcome.stderr.starts_with("error\nrtrace: "));
    }
}

#[test]
fn signal_dispositions_and_masks_are_inherited() {
    for scene in Scene::with_ebpf() {
        for before in ["", "env --ignore-signal=PIPE,CHLD,HUP --block-signal=USR1,URG"] {
            is_unchanged(&scene, before, "grep -E 'Sig(Blk|Ign|Pnd)' /proc/self/status").is_clean();
        }
    }
}

#[test]
fn an_exception_passes_through_mpi() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "throws.cpp", "");
        for (thrower, call) in [("error", "MPI_Send"), ("operator", "MPI_Reduce_local")] {
            let outcome = scene.trace_unchanged("", &format!("{} ./app {thrower}", mpi.launcher(2))).exits(0);
            assert_eq!(outcome.says("6 calls were left by an exception").stdout, "caught 6\n");
            let archive = scene.archive();
            assert!(archive.regions(1).ends_with(&[call, call, call, "MPI_Sendrecv", "MPI_Allreduce", "MPI_Finalize"]));
            assert_eq!(archive.traffic(), [((0, 1), (1, 4)), ((1, 0), (1, 4))].into());
        }
    }
}

#[test]
fn address_sanitizer_checks_for_leaks() {
    for scene in Scene::with_ebpf() {
        scene.build(Mpi::Mpich4, "leaks.c", "-fsanitize=address");
        is_unchanged(&scene, "", "./app").exits(0);
        is_unchanged(&scene, "", "./app leak").exits(1).says("LeakSanitizer: detected memory leaks");
        assert_eq!(scene.archive().calls("MPI_Get_version"), 1);

        scene.build(Mpi::OpenMpi4, "ring.c", "-fsanitize=address");
        let job = format!("{} ./app", Mpi::OpenMpi4.launcher(2));
        let outcome = is_unchanged(&scene, "ASAN_OPTIONS=exitcode=0", &job).exits(0);
        assert!(!outcome.stderr.contains("LeakSanitizer has encountered a fatal error"), "{}", outcome.stderr);
        assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
    }
}

#[test]
fn a_debugger_works_inside_the_job() {
    for scene in Scene::with_ebpf() {
        scene.build(Mpi::Mpich4, "ring.c", "");
        scene.trace_ranks(Mpi::Mpich4, 2, "strace -ff -o calls -e trace=exit_group ./app").is_clean();
        assert_eq!(scene.run("cat calls.* | grep -c 'exit_group(0)'").stdout, "2\n");
        assert_eq!(scene.archive().traffic()[&(1, 0)], (3, 892));
    }
}

#[test]
fn a_debugger_attaches_to_a_process_of_the_job_however_late_that_stops() {
    let scene = Scene::default();
    scene.compile("gcc", "slow_to_stop.c", "");
    let attaches = "strace -e trace=exit_group -p $! 2>&1 | (read attached; touch stop; grep -c exit_group)";
    for pause in ["", "until [ -e ready ]; do sleep 0.01; done;"] {
        let job = format!("sh -c 'rm -f ready stop; ./app & {pause} {attaches}'");
        assert_eq!(scene.trace_unchanged("", &job).exits(0).stdout, "1\n");
    }
}

#[test]
fn under_sudo_the_caller_owns_the_job_and_the_output_and_setuid_works() {
    let scene = Scene::default();
    scene
        .run(&format!("gcc {} -o ids && cp ids helper && chmod u+s helper && mkdir -m 777 home", program("ids.c")))
        .exits(0);
    let outcome =
        scene.run(&format!("{AS_NOBODY} rtrace run -o home/out sh -c './ids; ./helper; id -G; echo $USER'")).is_clean();
    assert_eq!(outcome.stdout, "65534 65534\n65534 0\n65534\nnobody\n");
    assert_eq!(scene.run("find home/out -printf '%U\\n' | sort -u").stdout, "65534\n");
    scene.run(&format!("{AS_NOBODY} rtrace run -o out true")).exits(125).says("cannot write to out");
}

#[test]
fn the_machine_keeps_its_own_mounts() {
    let scene = Scene::default();
    scene.build(Mpi::Mpich4, "ring.c", "");
    let look = "grep -c libmpich /proc/self/mountinfo";
    let job = format!("{} ./app; {look}; until [ -e done ]; do sleep 0.05; done", Mpi::Mpich4.launcher(2));
    let mut job = scene.start(&format!("TMPDIR=$PWD rtrace run --probes uprobes -o out sh -c '{job}'"));
    job.await_output("ranks\n1\n");
    assert_eq!(scene.run(&format!("{look}; ls; touch done")).stdout, "0\napp\nout\n");
    job.finish().is_clean();
}
