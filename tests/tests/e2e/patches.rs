//! Probes that are patched into the job's code, from the start or while it runs. `harm.rs` and the tests of each event
//! source run with patches too.

use rtrace_tests::{Archive, Mpi, Outcome, Scene, program};

fn built(scene: Scene) -> Scene {
    scene.compile("g++", "moving.cpp", "-O2 -w -fnon-call-exceptions -Wl,-z,now");
    scene
}

#[track_caller]
fn run(scene: &Scene, case: &str) -> Archive {
    assert_patched(scene.trace_unchanged("-v -f 't_*'", &format!("./app {case}")).is_clean());
    scene.archive()
}

#[track_caller]
fn assert_patched(outcome: Outcome) -> Outcome {
    outcome.says("probes in app are patches")
}

#[test]
fn no_event_is_lost_or_doubled_when_probes_move_under_eight_threads() {
    for (scene, seeds) in [(Scene::default(), 8), (Scene::fast(), 1), (Scene::unprivileged(), 2)] {
        let scene = built(scene);
        for seed in 0..seeds {
            let archive = run(&scene, &format!("threads {seed}"));
            for name in ["t_tiny", "t_calls", "t_pointer", "t_tail", "t_loop", "t_switch", "t_throws"] {
                let spans = archive.spans(name);
                assert_eq!(spans.len(), 8000, "{name}, seed {seed}");
                assert!(spans.iter().all(|span| span.around.is_empty() && !span.is_marked("EndUnseen")), "{name}");
            }
        }
    }
}

#[test]
fn a_thread_that_sleeps_through_several_moves_loses_no_call() {
    let archive = run(&built(Scene::default()), "sleepers");
    assert_eq!(archive.calls("t_tiny"), 2 * 4);
}

#[test]
fn cold_probes_stay_uprobes_and_all_do_on_request() {
    let scene = built(Scene::default());
    let log = |options| scene.trace(&format!("-v {options} -f 't_*' ./app short-threads")).is_clean().stderr;
    // Only `t_tiny` is called. Its short neighbours may move with it.
    let log_by_default = log("");
    let moved =
        log_by_default.lines().find_map(|line| line.strip_suffix(" probes in app are patches")?.rsplit(": ").next());
    let (moved, all) = moved.and_then(|counts| counts.split_once(" of ")).unwrap();
    assert!(moved.parse::<u32>().unwrap() < all.parse().unwrap(), "{log_by_default}");
    assert!(!log("--probes uprobes").contains("patches"));
    assert!(!scene.trace("-v -f 't_*' ./app none").is_clean().stderr.contains("patches"));
    scene.trace("--probes uprobes --fast ./app none").exits(125).says("forbids the preloaded library");
    let bare = "setpriv --bounding-set=-all --inh-caps=-all rtrace run -o out --force --probes uprobes ./app none";
    scene.run(bare).exits(125).says("daemon");
}

#[test]
fn a_signal_handler_that_interrupts_a_probe_has_its_own_events() {
    for scene in Scene::patched().map(built) {
        let signals = assert_patched(scene.trace("-v -f 't_*' ./app handlers").is_clean()).figure("signals");
        assert_eq!(["t_tiny", "t_handled"].map(|name| scene.archive().calls(name)), [50_000, signals as usize]);
    }
}

#[test]
fn recording_goes_on_after_a_handler_has_jumped_out_of_a_probe() {
    for scene in Scene::patched().map(built) {
        assert_patched(scene.trace_unchanged("-v -f 't_*'", "./app escapes").exits(0).says(" 0 lost"));
        let archive = scene.archive();
        assert!(archive.calls("t_loop") == 1000 && archive.spans("t_loop").iter().all(|span| span.around.is_empty()));
    }
}

#[test]
fn backtraces_and_exceptions_from_signal_handlers_pass_through_trampolines() {
    for scene in Scene::patched().map(built) {
        assert_eq!(run(&scene, "faults").calls("t_load"), 2000);
        // A uprobe's single step is in a page without unwind tables, so the moves must be over before the signals begin.
        let outcome = scene.trace("--fast -v --paused -f 't_*' ./app backtraces").is_clean();
        assert_eq!(assert_patched(outcome).stdout, "0 backtraces did not reach main\n");
    }
}

#[test]
fn a_probe_keeps_vector_registers_and_needs_little_stack() {
    for scene in Scene::patched().map(built) {
        assert_eq!(run(&scene, "vectors").calls("t_wide"), 2000);
        assert_eq!(run(&scene, "small-stack").calls("t_tail"), 2000);
    }
}

#[test]
fn fibers_that_a_signal_has_suspended_survive_a_move() {
    for scene in Scene::patched().map(built) {
        assert_patched(scene.trace_unchanged("-v -f 't_*'", "./app preempted").exits(0).says(" 0 lost"));
    }
}

#[test]
fn children_inherit_patches_and_have_their_own_events() {
    for scene in Scene::patched().map(built) {
        let archive = run(&scene, "children");
        assert!(archive.outline(0).ends_with("t_tiny t_tail t_spawn"));
        assert_eq!([archive.outline(1), archive.outline(2)], ["t_loop".into(), ["t_tail"; 100].join(" ")]);
    }
}

#[test]
fn a_move_waits_for_a_write_that_a_stop_would_cut_short() {
    let scene = built(Scene::default());
    assert_eq!(scene.trace_unchanged("-f 't_*'", "./app blocked-write").is_clean().stdout, "wrote 1048576\n");
    assert_eq!(scene.archive().calls("t_tiny"), 5000);
}

#[test]
fn short_threads_share_a_buffer_and_keep_their_own_locations() {
    for scene in Scene::patched().map(built) {
        let archive = run(&scene, "short-threads");
        assert!((1..=400).all(|thread| archive.outline(thread << 32) == "t_tiny t_tiny"));
    }
}

#[test]
fn the_preloaded_library_and_its_own_calls_are_not_in_the_trace() {
    for scene in Scene::patched() {
        let options = "-f '*' -f dlsym -f getenv -f socket -f dl_iterate_phdr -f getpid -x 'solve*'";
        scene.compile("gcc", "solver.c", "-O1").trace(&format!("{options} ./app")).is_clean();
        assert_eq!(scene.archive().outline(0), "main");
    }
}

#[test]
fn samples_in_trampolines_have_whole_stacks() {
    let scene = Scene::fast();
    scene.compile("gcc", "hot.c", "-O2").trace("--sample-rate 2000 -f leaf ./app 80 50000").is_clean();
    let report = scene.run("rtrace report out").exits(0).stdout;
    assert!(report.contains("[rtrace]") && !report.contains("[code without a file]"), "{report}");
}

#[test]
fn a_program_that_cannot_load_the_library_is_not_given_it() {
    let scene = Scene::default();
    scene.compile("gcc", "solver.c", "-O1 && mkdir .cache");
    let hidden = "unshare -m sh -c 'mount -t tmpfs none .cache && ./app'";
    let outcome = scene.trace_unchanged("-f solve_row", hidden).is_clean();
    assert!(!outcome.stderr.contains("ld.so"), "{}", outcome.stderr);
    assert_eq!(scene.archive().calls("solve_row"), 2);
}

#[test]
fn mpi_that_is_loaded_with_deep_binding_is_recorded() {
    for scene in [Scene::default(), Scene::unprivileged()] {
        scene.build(Mpi::Mpich4, "ring.c", "-shared -fPIC -o ring.so");
        let load = r#"((int (*)(int, char **))dlsym(dlopen("./ring.so", RTLD_NOW | RTLD_DEEPBIND), "main"))(n, words)"#;
        let source = format!("#include <dlfcn.h>\nint main(int n, char **words) {{ return {load}; }}");
        std::fs::write(scene.path("load.c"), source).unwrap();
        scene.run("gcc -D_GNU_SOURCE load.c -o app").exits(0);
        scene.trace_ranks(Mpi::Mpich4, 2, "./app").is_clean();
        assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
    }
}

#[test]
fn attach_leaves_a_process_with_patches_alone() {
    let scene = Scene::unprivileged();
    scene.compile("gcc", "ticks.c", "");
    let job = scene.start_job(&format!("{} -o first -f tick ./app", scene.rtrace_run()));
    let outcome = scene.run(&format!("rtrace attach -o out -f tick --duration 100ms -p $(pgrep -P {} app)", job.pid()));
    outcome.exits(0).says("since `rtrace run` has patched it");
    scene.stop_job(job);
}

#[test]
fn the_overhead_counts_the_waits_for_rtrace() {
    let scene = Scene::default();
    scene.run(&format!("gcc -O2 {} -o app", program("crowd.c"))).exits(0);
    let outcome = scene.trace("-f step ./app exec 30 1").is_clean();
    assert!(!outcome.stderr.contains("estimated overhead 0."), "{}", outcome.stderr);
}
