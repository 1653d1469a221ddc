//! Messages over pipes and sockets.

use rtrace_tests::{Scene, program};

#[test]
fn each_write_is_a_message_that_its_reader_waits_for() {
    for scene in [Scene::default(), Scene::unprivileged()] {
        scene.trace(&format!("--io /usr/bin/python3 {}", program("channels.py"))).is_clean();
        assert_eq!(scene.archive().traffic(), [((0, 1), (4, 10_000)), ((1, 0), (4, 10))].into());
        let report = scene.run("rtrace report out --json").json();
        let causes = report["wait_states"]["late_sender"]["causes"].as_array().unwrap();
        let by_child: f64 =
            causes.iter().filter(|cause| cause["rank"] == 1).map(|it| it["seconds"].as_f64().unwrap()).sum();
        assert!(by_child > 0.35 && report["warnings"].as_array().unwrap().is_empty(), "{causes:#?}");
    }
}

#[test]
fn the_slow_worker_of_an_r_cluster_is_the_first_root_cause() {
    let scene = Scene::default();
    for (options, kind) in [("", "PSOCK"), ("--io", "PSOCK"), ("--io --lang r -x '(anonymous)' -x '*::*'", "FORK")] {
        scene.trace(&format!("{options} Rscript {} {kind}", program("slow_worker.R"))).is_clean();
        let (report, text) = (scene.run("rtrace report out --json").json(), scene.run("rtrace report out").stdout);
        let first = &report["root_causes"][0];
        let named = [&first["function"], &first["mostly_in"]].map(|name| name.as_str().unwrap_or_default());
        assert!(named.contains(&"fit_model") && !text.contains("rank"), "{options}: {text}");
        if !options.is_empty() {
            let pairs = report["traffic"]["pairs"].as_array().unwrap();
            let answers = pairs.iter().find(|pair| pair["from"] == first["rank"] && pair["to"] == 0).unwrap();
            assert!((80_000..90_000).contains(&answers["bytes"].as_u64().unwrap()), "{pairs:#?}");
            scene.archive();
        }
    }
}

#[test]
fn the_workers_of_a_python_pool_get_their_messages() {
    let scene = Scene::default();
    let job = "import multiprocessing as m; p = m.Pool(2); p.map(bytes, [5000] * 20, 1); p.close(); p.join()";
    scene.trace(&format!("--io /usr/bin/python3 -c '{job}'")).is_clean();
    let traffic = scene.archive().traffic();
    let results =
        traffic.iter().filter(|((_, to), _)| *to == 0).fold((0, 0), |sum, (_, it)| (sum.0 + it.0, sum.1 + it.1));
    assert!(results.0 == 20 && (100_000..102_000).contains(&results.1), "{traffic:?}");
}
