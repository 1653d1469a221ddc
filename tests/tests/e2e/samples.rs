//! Call-stack samples: their stacks, the profile, and what they must not change.

use super::{
    daemon::{as_user, serve},
    fast::{AS_NOBODY, unprivileged_scene},
};
use rtrace_tests::{Mpi, Scene, builds, program, python, python_with_wheels, slowdown};
use serde_json::{Value, json};

/// Each way of sampling, as the start of a command that records to `out`: as root, as a user with perf events, and as
/// a user with the timer.
fn samplers(scene: &Scene) -> impl Iterator<Item = String> {
    scene.run(&format!("cc {} -o forbids_perf", program("forbids_perf.c"))).exits(0);
    let prefixes = [String::new(), AS_NOBODY.into(), format!("./forbids_perf {AS_NOBODY}")];
    prefixes
        .into_iter()
        .map(|prefix| format!("rm -rf out; {prefix} ./rtrace run -o out"))
        .inspect(|line| println!("{line}"))
}

fn profile(scene: &Scene) -> Value {
    scene.run("rtrace report out --json").json()["samples"].take()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// The inclusive seconds of the call paths that go from `main` through these functions, where `*` stands for any.
fn seconds_in(profile: &Value, wanted: &str) -> f64 {
    let paths = list(&profile["call_paths"]);
    let pattern = regex::Regex::new(&format!("(^| )main {}$", wanted.replace("* ", "(.+ )?"))).unwrap();
    let text = |path| {
        let outwards =
            std::iter::successors(Some(path), |inner: &&Value| paths.get(inner["parent"].as_u64()? as usize));
        let mut names: Vec<_> = outwards.map(|path| path["name"].as_str().unwrap()).collect();
        names.reverse();
        names.join(" ")
    };
    paths
        .iter()
        .filter(|path| pattern.is_match(&text(path)))
        .map(|path| path["inclusive_seconds"].as_f64().unwrap())
        .sum()
}

const STACKS: [&str; 14] = [
    "from_large large_frame burn",
    "from_large_again large_frame burn",
    "from_large_asleep large_frame doze",
    "from_growing growing_frame burn",
    "from_growing_asleep growing_frame doze",
    "from_realigned realigned_frame burn",
    "from_realigned_asleep realigned_frame doze",
    "from_recursion recurse burn",
    "from_jump jumps burn",
    "from_signal * handler burn",
    "from_library * compare burn",
    "from_inlining inlined burn",
    "from_first call_plug_in in_first burn",
    "from_second call_plug_in in_second burn",
];

fn build_sampled(scene: &Scene, options: &str) {
    scene.build(Mpi::Mpich4, "sampled.c", options);
    for name in ["first", "second"] {
        scene
            .run(&format!("cc -shared -fPIC {options} -DPLUG_IN=in_{name} {} -o {name}.so", program("sampled.c")))
            .exits(0);
    }
}

#[track_caller]
fn has_all_stacks(profile: &Value) {
    for stack in STACKS {
        let seconds = seconds_in(profile, stack);
        assert!((0.17..0.35).contains(&seconds), "{seconds} s in {stack}: {:#}", profile["call_paths"]);
    }
}

#[test]
fn stacks_are_whole_without_frame_pointers_with_every_sampler() {
    let scene = unprivileged_scene();
    build_sampled(&scene, "-g -O2");
    for rtrace in samplers(&scene) {
        scene.run(&format!("{rtrace} ./app")).is_clean();
        assert!(scene.archive().samples.len() > 250);
        let profile = profile(&scene);
        has_all_stacks(&profile);
        let (hottest, line) = (&profile["functions"][0], &profile["lines"][0]);
        assert_eq!(
            (&hottest["name"], &line["function"], &profile["notes"]),
            (&json!("burn"), &json!("burn"), &json!([]))
        );
        let number = include_str!("../../programs/sampled.c").lines().position(|line| line.ends_with("the hot line"));
        assert!(line["source"].as_str().unwrap().ends_with(&format!("sampled.c:{}", number.unwrap() + 1)), "{line}");
        assert!((hottest["running_seconds"].as_f64().unwrap() / 2.75 - 1.0).abs() < 0.1, "{hottest}");
    }
}

#[test]
fn stacks_are_whole_in_unoptimised_code_and_in_traced_functions() {
    let scene = Scene::default();
    for (options, functions) in [("-g -O0", ""), ("-g -O2", "-f 'from_*' -f burn -f doze -f '*_frame'")] {
        build_sampled(&scene, options);
        scene.trace(&format!("{functions} ./app")).is_clean();
        has_all_stacks(&profile(&scene));
    }
}

#[test]
fn a_user_of_the_daemon_gets_samples_where_perf_events_are_forbidden() {
    let scene = Scene::default();
    build_sampled(&scene, "-g -O2");
    let _daemon = serve(&scene, "");
    scene.run(&format!("cc {} -o forbids_perf && cp *.so 1", program("forbids_perf.c"))).exits(0);
    scene.run(&format!("./forbids_perf {} && mv 1/out .", as_user(1, "../rtrace run -o out ../app"))).is_clean();
    has_all_stacks(&profile(&scene));
}

#[test]
fn no_sampler_interrupts_a_call_or_takes_the_jobs_own_timer() {
    let scene = unprivileged_scene();
    scene.build(Mpi::Mpich4, "interrupted.c", "-g");
    for rtrace in samplers(&scene) {
        let outcome = scene.run(&format!("{rtrace} --sample-rate 2000 ./app")).exits(0);
        assert_eq!(outcome.stdout, "0 calls failed\n");
        let profile = profile(&scene);
        let burst = list(&profile["functions"]).iter().find(|function| function["name"] == "burst").unwrap();
        assert!(burst["samples"].as_u64() > Some(10), "{burst}");
    }
}

#[test]
fn samples_add_no_call_and_can_be_turned_off() {
    let scene = Scene::default();
    scene.build(Mpi::Mpich4, "wrapped.c", "-g");
    let [with, without] = ["", "--sample-rate 0"].map(|option| {
        scene.trace(&format!("{option} {} ./app", Mpi::Mpich4.launcher(2))).is_clean();
        let regions = scene.run("rtrace report out --json").json()["profile"]["regions"].take();
        let mut calls: Vec<_> =
            list(&regions).iter().map(|region| format!("{} {}", region["name"], region["calls"])).collect();
        calls.sort();
        (scene.archive(), calls, profile(&scene))
    });
    let kinds = ["ENTER", "LEAVE", "MPI_", "METRIC"];
    assert_eq!((with.0.listing(0, &kinds), &with.1), (without.0.listing(0, &kinds), &without.1));
    assert!(with.0.samples.len() > 100 && with.2.is_object());
    assert!(without.0.samples.is_empty() && without.2.is_null());
    scene.trace("--sample-rate 10001 true").exits(2).says("--sample-rate");
}

#[test]
fn a_paused_recording_has_no_samples_and_an_attached_one_has() {
    let scene = Scene::default();
    scene.build(Mpi::Mpich4, "wrapped.c", "-g").trace(&format!("--paused {} ./app", Mpi::Mpich4.launcher(2))).exits(0);
    assert!(scene.archive().samples.is_empty());

    let job = scene.build(Mpi::Mpich4, "steady.c", "-g").start_job(&format!("{} ./app", Mpi::Mpich4.launcher(2)));
    scene.attach(&job, "--duration 1s").exits(0);
    scene.stop_job(job);
    let profile = profile(&scene);
    let main = list(&profile["functions"]).iter().find(|function| function["name"] == "main").unwrap();
    let all: f64 = ["running", "blocked"].iter().map(|kind| profile[format!("{kind}_seconds")].as_f64().unwrap()).sum();
    assert!(main["inclusive"]["seconds"].as_f64().unwrap() > 0.8 * all, "{:#}", profile["call_paths"]);
}

#[test]
fn a_wait_behind_a_wrapper_is_named_by_the_users_frame() {
    for scene in Scene::both() {
        scene.build(Mpi::Mpich4, "wrapped.c", "-g").trace_ranks(Mpi::Mpich4, 2, "./app").is_clean();
        let report = scene.run("rtrace report out --json").json();
        let barriers = list(&report["samples"]["mpi_calls"]).iter().filter(|call| call["name"] == "MPI_Barrier");
        let paths: Vec<_> = barriers.take(2).map(|call| &call["call_path"]).collect();
        assert_eq!(
            paths,
            [&json!(["main", "long_step", "synchronise"]), &json!(["main", "short_step", "synchronise"])]
        );
        let finding = report["findings"][0]["text"].as_str().unwrap();
        assert!(finding.starts_with("long_step (wrapped.c:10) takes "), "{finding}");
        assert!(finding.contains("wait in MPI_Barrier under long_step (wrapped.c:10)"), "{finding}");
    }
}

#[test]
fn a_wait_in_mpi4py_is_named_by_the_scripts_frames() {
    let scene = unprivileged_scene();
    scene.run(&format!("cp {} .", program("wrapped.py"))).exits(0);
    for rtrace in samplers(&scene) {
        scene.run(&format!("{rtrace} {} {} wrapped.py", Mpi::OpenMpi4.launcher(2), python())).is_clean();
        let report = scene.run("rtrace report out --json").json();
        let cause = &report["root_causes"][0];
        assert_eq!((&cause["function"], &cause["rank"]), (&json!("load_input"), &json!(0)), "{cause}");
        let site = cause["waiting_site"].as_str().unwrap_or_default();
        assert!(site.starts_with("exchange, ") && site.ends_with("wrapped.py:18"), "{cause}");
    }
}

#[test]
fn a_stripped_program_is_said_to_be_and_gets_its_symbols_from_debuginfod() {
    let scene = Scene::default();
    build_sampled(&scene, "-g -O2 -Wl,--build-id");
    let server = "server/buildid/$(readelf -n app | sed -n 's/.*Build ID: //p')";
    scene.run(&format!("mkdir -p {server} && objcopy --only-keep-debug app {server}/debuginfo && strip app")).exits(0);
    scene.run("DEBUGINFOD_URLS= rtrace run -o out ./app").is_clean();
    let stripped = profile(&scene);
    assert!(stripped["functions"][0]["name"].as_str().unwrap().starts_with("app+0x"));
    assert!(stripped["functions"][0]["running_share"].as_f64() > Some(0.8));
    let unnamed = list(&stripped["functions"]).iter().filter(|it| it["name"].as_str().unwrap().starts_with("app+0x"));
    let percent: f64 = unnamed.map(|function| 100.0 * function["running_share"].as_f64().unwrap()).sum();
    let text = scene.run("rtrace report out").stdout;
    assert!(text.contains(&format!("/app is stripped, so {percent:.0}%")), "{percent} {}", stripped["notes"]);
    // Under emulation, starting MPI takes more than a tenth of the time.
    assert!(slowdown() > 1 || text.contains("/app is stripped, so 9"), "{}", stripped["notes"]);

    scene
        .run("DEBUGINFOD_URLS=file://$PWD/server DEBUGINFOD_CACHE_PATH=$PWD/cache rtrace run -o out --force ./app")
        .is_clean();
    has_all_stacks(&profile(&scene));
}

#[test]
fn samples_reach_other_readers_and_the_exports() {
    let scene = Scene::default();
    scene.build(Mpi::Mpich4, "wrapped.c", "-g").trace_ranks(Mpi::Mpich4, 2, "./app").is_clean();
    scene.run("rtrace export out --format parquet -o tables && rtrace export out --format perfetto -o trace").exits(0);
    let reader = program("read_samples.py");
    let found = [(python(), "otf2"), (python_with_wheels(), "parquet"), (python_with_wheels(), "perfetto")]
        .map(|(python, format)| scene.run(&format!("{python} {reader} {format}")).json());
    assert_eq!(found[0]["samples"], scene.archive().samples.len());
    assert!(found[0]["in_long_step"].as_u64() > Some(50), "{found:?}");
    assert!(found.iter().all(|other| *other == found[0]), "{found:?}");
}

#[test]
fn ranks_that_are_bound_to_one_processor_are_found() {
    let scene = Scene::default();
    let job = "taskset -c 0 ./app spin 10 allreduce,0,0,100,0";
    scene.build(Mpi::OpenMpi4, "planted.c", "-g").trace_ranks(Mpi::OpenMpi4, 3, job).is_clean();
    let findings = scene.run("rtrace report out --json").json()["findings"].to_string();
    let is_whole_host = std::thread::available_parallelism().unwrap().get() == 1;
    let cause = if is_whole_host { "share its 1 processors" } else { "share processor 0, although it has" };
    assert!(findings.contains("3 busy threads on ") && findings.contains(cause), "{findings}");
}

#[test]
fn a_pool_without_mpi_is_sampled_without_privilege() {
    let scene = unprivileged_scene();
    scene.run(&format!("cp {} .", program("pool.py"))).exits(0);
    let job = format!("{AS_NOBODY} ./rtrace run -o out {} pool.py fork 1.5", python());
    scene.run(&job).exits(0).says("4 processes").says("finding: extra_work (pool.py:8) takes 1.");

    // The timer does not sample these processes, so all that is known of `task` is its sleep.
    scene.run(&format!("rm -r out && cc {} -o forbids_perf", program("forbids_perf.c"))).exits(0);
    scene
        .run(&format!("./forbids_perf {job}"))
        .exits(0)
        .says("finding: task (pool.py:18), mostly in extra_work, takes 1.");
    assert_eq!(profile(&scene)["running_seconds"], 0.0);
}

#[test]
fn metrics_are_shown_by_region() {
    let scene = Scene::default();
    build_sampled(&scene, "-g -O2");
    scene.trace("-f burn -f doze --metrics cpu-time ./app").is_clean();
    let report = scene.run("rtrace report out --json").json();
    let cpu_time = |name: &str| {
        let region = list(&report["profile"]["regions"]).iter().find(|region| region["name"] == name).unwrap();
        region["metrics"]["cpu-time"].as_f64().unwrap()
    };
    assert!((cpu_time("burn") / 2.75 - 1.0).abs() < 0.1 && cpu_time("doze") < 0.05, "{}", report["profile"]);
    assert!(scene.run("rtrace report out").stdout.contains("Metrics by region"));
}

#[test]
fn an_attach_and_a_look_give_the_frames_of_java_and_python() {
    let scene = Scene::default();
    let seconds = |profile: &Value, name: &str| {
        let paths = list(&profile["call_paths"]).iter().filter(|path| path["name"] == name);
        paths.map(|path| path["inclusive_seconds"].as_f64().unwrap()).sum::<f64>()
    };
    scene.run(&format!("javac -d . {}", program("Busy.java"))).exits(0);
    // The interpreter alone, and each compiler. The second inlines `solve`.
    let modes = ["-Xint", "-XX:TieredStopAtLevel=1", "-XX:-TieredCompilation -XX:CompileThreshold=100"];
    for (java, mode) in builds("java", &["java"]).flat_map(|java| modes.map(|mode| (java.clone(), mode))) {
        let job = scene.start_job(&format!(
            "{java} {mode} -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Busy::burn Busy"
        ));
        scene.attach(&job, "--duration 1s").exits(0);
        let found = profile(&scene);
        let [main, solve, burn, doze] =
            ["main", "solve", "burn", "doze"].map(|name| seconds(&found, &format!("Busy.{name}")));
        assert!(burn > 0.1 && solve >= burn && main >= solve && burn > 0.8 * main && doze > 0.3, "{mode} {found}");
        assert!(
            seconds(&found, "[unknown callers]") + seconds(&found, "[code without a file]") < 0.2 * main,
            "{mode} {found}"
        );
        let text = scene.run(&format!("rtrace inspect --all -p {}", job.pid())).exits(0).stdout;
        assert!(
            text.contains("Busy.solve (Busy.java:13)") && text.contains("Busy.doze (Busy.java:18)"),
            "{mode} {text}"
        );
    }

    std::fs::write(scene.path("busy.py"), "def burn():\n  while True: pass\nprint('ready', flush=True)\nburn()\n")
        .unwrap();
    let job = scene.start_job(&format!("{} busy.py", python()));
    scene.attach(&job, "--duration 1s").exits(0);
    assert!(seconds(&profile(&scene), "burn") > 0.1);
}
