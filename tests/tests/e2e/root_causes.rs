//! Planted delays, and the code that the report blames for them.

use rtrace_tests::{Mpi, Rng, Scene, program, python};
use serde_json::{Value, json};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[track_caller]
fn is_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() < tolerance, "{found} for {expected}");
}

#[test]
fn each_kind_of_wait_is_charged_to_the_function_before_it() {
    for (scene, mpi) in [(Scene::default(), Mpi::Mpich4), (Scene::fast(), Mpi::OpenMpi4)] {
        let job = format!("-f 'slow_*' -f common_work {} ./app", mpi.launcher(3));
        let printed = scene.build(mpi, "causes.c", "-g -O1").trace(&job).is_clean().stdout;
        let report = scene.run("rtrace report out --json").json();
        let causes = report["root_causes"].as_array().unwrap();
        assert_eq!((printed.lines().count(), &report["warnings"]), (15, &json!([])));
        assert!(causes.len() >= 15, "{mpi:?}: {}", report["findings"]);
        for line in printed.lines() {
            let [case, rank, seconds] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let cause = causes[..15].iter().find(|cause| cause["function"] == format!("slow_before_{case}"));
            let cause = cause.unwrap_or_else(|| panic!("{case} with {mpi:?}: {causes:#?}"));
            println!("{cause}");
            assert_eq!(cause["rank"].to_string(), rank);
            assert!(cause["source"].as_str().unwrap().contains("causes.c:"));
            is_near(number(&cause["seconds"]), 2.0 * seconds.parse::<f64>().unwrap(), 0.15);
        }
        assert!(!report["findings"].to_string().contains("tracing itself"), "{}", report["findings"]);
    }
}

fn report_on_uneven(scene: &Scene, ranks: usize, threads: usize, milliseconds: &str) -> Value {
    let job = format!("{} env OMP_NUM_THREADS={threads} ./app {milliseconds}", Mpi::Mpich4.launcher(ranks));
    scene.trace(&format!("-f work -f prepare {job}")).is_clean();
    scene.run("rtrace report out --json").json()
}

#[test]
fn a_slow_thread_and_a_serial_phase_lower_the_efficiency_and_are_named() {
    let scene = Scene::default();
    scene.build(Mpi::Mpich4, "uneven.c", "-g -fopenmp");
    let efficiency = |report: &Value| number(&report["efficiency"]["without_start_and_end"]["parallel"]);
    let report = report_on_uneven(&scene, 1, 2, "0 1000 100");
    let first = &report["root_causes"][0];
    assert_eq!((&first["function"], &first["rank"], &first["thread"]), (&json!("work"), &json!(0), &json!(1)));
    is_near(number(&first["seconds"]), 0.9, 0.15);
    is_near(efficiency(&report), 0.55, 0.15);

    let report = report_on_uneven(&scene, 1, 4, "800 200 200");
    let finding = report["findings"][0]["text"].as_str().unwrap();
    assert!(finding.starts_with("prepare (uneven.c:8) is a serial phase"), "{finding}");
    is_near(number(&report["root_causes"][0]["seconds"]), 2.4, 0.15);
    is_near(efficiency(&report), 0.4, 0.15);
}

#[test]
fn the_predicted_gain_is_the_measured_one_and_the_summary_has_the_finding() {
    let scene = Scene::default();
    scene.build(Mpi::Mpich4, "uneven.c", "-g -fopenmp");
    let [uneven, even] = ["0 3000 1000", "0 2000 2000"].map(|times| report_on_uneven(&scene, 2, 1, times));
    let critical = |report: &Value| number(&report["critical_path"]["regions"][0]["seconds"]);
    is_near(number(&uneven["root_causes"][0]["gain_seconds"]), critical(&uneven) - critical(&even), 0.2);
    assert!(even["root_causes"].as_array().unwrap().iter().all(|cause| cause["function"] != "work"), "{even}");

    let job = format!("-f work {} env OMP_NUM_THREADS=1 ./app 0 600 100", Mpi::Mpich4.launcher(2));
    scene
        .trace(&job)
        .is_clean()
        .says("finding: work (uneven.c:9) takes 0.")
        .says(" s longer on rank 0 than on the others");
}

const PATTERNS: [&str; 6] = ["chain", "allreduce", "iallreduce", "fence", "test", "probe"];

/// The report on a job that is traced with no option.
fn report_on(scene: &Scene, job: &str) -> Value {
    scene.trace(&format!("-- {job}")).is_clean();
    scene.run("rtrace report out --json").json()
}

/// Whether the first root cause is this function on this rank, with these seconds within 15%.
fn is_first(report: &Value, function: &str, rank: usize, seconds: f64) -> bool {
    let first = &report["root_causes"][0];
    println!("expected {function} on rank {rank} with {seconds} s, and found {first}");
    first["function"] == function && first["rank"] == rank && (number(&first["seconds"]) / seconds - 1.0).abs() < 0.15
}

#[test]
fn with_no_option_the_planted_function_comes_first() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    scene.build(mpi, "planted.c", "-g -O2");
    for pattern in PATTERNS {
        let (work, ranks) = if pattern == "chain" { ("sleep", 4) } else { ("spin", 2) };
        let report = report_on(&scene, &format!("{} ./app {work} 2 {pattern},1,0,100,500", mpi.launcher(ranks)));
        assert!(is_first(&report, "slow_1", 0, (ranks - 1) as f64), "{pattern}: {:#}", report["root_causes"]);
        assert!(report["root_causes"][0]["source"].as_str().unwrap().contains("planted.c:"));
        assert!(["work", "slow_1"].iter().any(|name| report["critical_path"]["functions"][0]["name"] == *name));
        assert!(!scene.run("rtrace report out").stdout.contains("outside all regions"));
    }
    scene.build(Mpi::Mpich4, "uneven.c", "-g -fopenmp");
    let report = report_on(&scene, "env OMP_NUM_THREADS=2 ./app 0 1000 100");
    assert!(is_first(&report, "work", 0, 0.9) && report["root_causes"][0]["thread"] == 1);
}

/// A random program for `planted.c`: its ranks, its arguments, and the function, rank and seconds of its largest cause.
fn random_program(seed: u64, is_balanced: bool) -> (usize, String, (String, usize, f64)) {
    let rng = &mut Rng(seed);
    let (ranks, rounds, phases, first) = (2 + rng.below(7), 2 + rng.below(4), 2 + rng.below(3), rng.below(4));
    let work = if ranks <= std::thread::available_parallelism().unwrap().get() { "spin" } else { "sleep" };
    let (mut arguments, largest, mut expected) = (format!("{work} {rounds}"), rng.below(phases), Default::default());
    for phase in 0..phases {
        let (pattern, function, rank) = (PATTERNS[rng.below(6)], (first + phase) % 4, rng.below(ranks));
        let extra = if phase == largest { 500 + rng.below(300) } else { rng.below(2) * rng.below(300) } / rounds;
        let (common, extra) = ((100 + rng.below(200)) / rounds, if is_balanced { 0 } else { extra });
        arguments += &format!(" {pattern},{function},{rank},{common},{extra}");
        if phase == largest {
            expected = (format!("slow_{function}"), rank, (extra * rounds * (ranks - 1)) as f64 / 1e3);
        }
    }
    (ranks, arguments, expected)
}

fn seeds() -> u64 {
    std::env::var("RTRACE_TEST_SEEDS").map_or(20, |seeds| seeds.parse().unwrap())
}

#[test]
fn random_programs_have_their_largest_cause_first() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    scene.build(mpi, "planted.c", "-g -O2");
    let is_missed = |&seed: &u64| {
        let (ranks, arguments, (function, rank, seconds)) = random_program(seed, false);
        println!("seed {seed}: {ranks} ranks, {arguments}");
        !is_first(&report_on(&scene, &format!("{} ./app {arguments}", mpi.launcher(ranks))), &function, rank, seconds)
    };
    let missed: Vec<_> = (0..seeds()).filter(is_missed).collect();
    println!("missed: {missed:?}");
    assert!(20 * missed.len() as u64 <= seeds());
}

#[test]
fn balanced_random_programs_have_no_cause() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    scene.build(mpi, "planted.c", "-g -O2");
    for seed in 0..seeds() / 5 {
        let (ranks, arguments, _) = random_program(seed, true);
        let report = report_on(&scene, &format!("{} ./app {arguments}", mpi.launcher(ranks)));
        assert_eq!(report["root_causes"], json!([]), "{ranks} ranks, {arguments}");
    }
}

#[test]
fn the_gain_that_samples_predict_is_the_measured_one() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    scene.build(mpi, "planted.c", "-g -O2");
    let [even, uneven] = ["400,0", "200,600"].map(|times| {
        let job = format!("{} ./app sleep 3 allreduce,0,2,{times}", mpi.launcher(3));
        scene.trace(&job).is_clean().figure("microseconds") as f64 / 1e6
    });
    let report = scene.run("rtrace report out --json").json();
    is_near(number(&report["root_causes"][0]["gain_seconds"]), uneven - even, 0.2);
}

#[test]
fn a_join_is_charged_to_the_slowest_threads_function() {
    let scene = Scene::default();
    scene.compile("cc -O2", "joined.c", "");
    let report = report_on(&scene, "./app 1000");
    assert!(is_first(&report, "extra_work", 0, 1.0) && report["root_causes"][0]["thread"] == 3);
    let balanced = report_on(&scene, "./app 0");
    assert_eq!(balanced["root_causes"], json!([]));
    assert!(balanced["findings"].to_string().contains("common_work (joined.c:7) takes the most time"));
}

#[test]
fn a_slow_worker_of_a_python_pool_or_an_r_cluster_is_named() {
    let scene = Scene::default();
    let pool = format!("{} {}", python(), program("pool.py"));
    let jobs = ["fork 1.5", "spawn 1.5", "forkserver 1.5"].map(|arguments| format!("{pool} {arguments}"));
    for job in jobs.into_iter().chain(["fork", "socket"].map(|kind| format!("Rscript {} {kind}", program("pool.R")))) {
        scene.trace(&job).exits(0).says("finding: extra_work ");
        let report = scene.run("rtrace report out --json").json();
        is_near(number(&report["root_causes"][0]["extra_seconds"]), 1.5, 0.15);
    }
    // With traced functions, the master's `wait` has the most exclusive time.
    scene.trace(&format!("--lang python {pool} fork 0")).exits(0);
    let report = scene.run("rtrace report out --json").json();
    assert_eq!(report["root_causes"], json!([]));
    assert!(report["findings"].to_string().contains("common_work takes the most time"), "{}", report["findings"]);
}

/// A sample delays its thread, which in a balanced job puts that thread on the critical path.
#[test]
fn the_gain_in_a_balanced_job_is_no_more_than_its_waits() {
    let scene = Scene::default();
    scene.run("sed 's/^run.*/run 2000/' /usr/share/lammps/examples/melt/in.melt > in.melt").exits(0);
    scene.trace_ranks(Mpi::OpenMpi4, 2, "lmp -in in.melt -log none -screen none").exits(0);
    let report = scene.run("rtrace report out --json").json();
    let waits: f64 =
        report["wait_states"].as_object().unwrap().values().filter_map(|kind| kind["seconds"].as_f64()).sum();
    let most = waits + 0.1 * report["seconds"].as_f64().unwrap();
    let causes = report["root_causes"].as_array().unwrap();
    assert!(
        waits > 0.0 && causes.iter().all(|cause| cause["gain_seconds"].as_f64().unwrap() <= most),
        "{waits} {causes:?}"
    );
}
