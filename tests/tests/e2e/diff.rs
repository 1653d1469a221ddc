//! `rtrace diff`, on sampled runs.

use rtrace_tests::Scene;
use serde_json::json;

#[test]
fn a_planted_slowdown_comes_first_and_equal_runs_have_no_change() {
    let scene = Scene::default();
    scene.compile("gcc", "four_phases.c", "-O1");
    for (folder, more) in [("base", 0), ("again", 0), ("slower", 10), ("slowest", 300)] {
        scene.run(&format!("rtrace run -o {folder} --sample-rate 1000 ./app {more}")).exits(0);
    }
    let same = scene.run("rtrace diff base again --json").json();
    assert_eq!((&same["changes"], &same["waits"]), (&json!([]), &json!([])), "{same}");
    let changed = scene.run("rtrace diff base slower --json").json();
    assert!(
        changed["changes"][0]["function"] == "solve" && changed["changes"][0]["seconds"].as_f64() > Some(0.03),
        "{changed}"
    );

    let outcome = scene.run("rtrace diff base slowest --fail-above 5%").exits(1).says("which is above 5%");
    assert!(
        outcome.stdout.lines().any(|line| line.trim_start().starts_with('+') && line.ends_with("solve")),
        "{}",
        outcome.stdout
    );
    scene.run("rtrace diff slowest base --fail-above 5%").exits(0);
    scene.run("rtrace diff base").exits(2);
    scene.run("rtrace diff base missing").exits(125).says("missing");
}
