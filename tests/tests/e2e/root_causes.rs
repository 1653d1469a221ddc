//! Planted delays, and the code that the report blames for them.

use rtrace_tests::{Mpi, Scene};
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
