//! Who waits for a lock, and who holds it.

use rtrace_tests::{Scene, first_finding};
use serde_json::Value;

fn report(scene: &Scene, arguments: &str) -> Value {
    scene.trace(arguments).exits(0).says(" 0 lost");
    scene.archive();
    scene.run("rtrace report out --json").json()
}

#[track_caller]
fn comes_first(report: &Value, lock: &str) {
    let first = first_finding(report);
    assert!(
        first.starts_with(&format!("threads wait for {lock} in update_table (contended.c:")),
        "{:#}",
        report["findings"]
    );
    assert!(first.contains("mostly in rebuild_table (contended.c:"), "{first}");
    // Each of 50 turns takes 20 ms, of which the other thread works for two.
    assert!(report["locks"][0]["seconds"].as_f64().unwrap() > 0.6, "{:#}", report["locks"]);
}

#[test]
fn a_contended_mutex_comes_first_with_and_without_the_option() {
    for scene in [Scene::default(), Scene::unprivileged()] {
        scene.compile("gcc", "contended.c", "-O1 -fopenmp");
        for option in ["", "--locks"] {
            let report = report(&scene, &format!("{option} ./app mutex"));
            comes_first(&report, "a mutex");
            assert_eq!(report["locks"][0]["waits"].is_u64(), !option.is_empty());
        }
        let archive = scene.archive();
        let waits = archive.spans("wait for mutex");
        assert!(waits.iter().all(|wait| wait.leave.attribute("Holder") == Some(1 - (wait.leave.location >> 32))));
    }
}

#[test]
fn an_uncontended_mutex_and_a_barrier_have_no_waits() {
    let scene = Scene::default();
    scene.compile("gcc", "contended.c", "-O1 -fopenmp");
    for option in ["", "--locks"] {
        assert_eq!(report(&scene, &format!("{option} ./app free"))["locks"], serde_json::json!([]));
    }
}

#[test]
fn waiting_for_a_critical_section_or_an_openmp_lock_is_no_work() {
    for (scene, compiler) in [(Scene::default(), "gcc"), (Scene::unprivileged(), "clang")] {
        scene.compile(compiler, "contended.c", "-O1 -fopenmp");
        for (kind, lock) in [("critical", "a critical section"), ("lock", "an OpenMP lock")] {
            let report = report(&scene, &format!("./app {kind}"));
            comes_first(&report, lock);
            assert!(report["wait_states"]["wait_for_lock"]["seconds"].as_f64().unwrap() > 0.6);
        }
    }
}
