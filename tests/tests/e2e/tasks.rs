//! The runtimes that need no option: StarPU and GHC.

use rtrace_tests::{Scene, program};
use std::collections::HashMap;

const STARPU: &str = "env STARPU_HOME=. STARPU_SILENT=1 STARPU_NCPU=2";
const EXAMPLES: &str = "/usr/lib/x86_64-linux-gnu/starpu/examples";

/// The tasks of a tiled Cholesky factorisation in the order of submission, each with its predecessors.
fn cholesky(tiles: usize) -> Vec<(&'static str, Vec<u64>)> {
    let (mut tasks, mut writers) = (vec![], HashMap::new());
    let mut submit = |name, tiles: &[(usize, usize)]| {
        let mut after: Vec<u64> = tiles.iter().filter_map(|tile| writers.get(tile).copied()).collect();
        after.sort_unstable();
        after.dedup();
        tasks.push((name, after));
        writers.insert(tiles[0], tasks.len() as u64);
    };
    for k in 0..tiles {
        submit("11", &[(k, k)]);
        (k + 1..tiles).for_each(|m| submit("21", &[(m, k), (k, k)]));
        (k + 1..tiles).for_each(|n| (n..tiles).for_each(|m| submit("22", &[(m, n), (m, k), (n, k)])));
    }
    tasks
}

#[test]
fn cholesky_has_its_tasks_and_every_edge() {
    let scene = Scene::default();
    scene.trace(&format!("{STARPU} {EXAMPLES}/cholesky_implicit -size 256 -nblocks 4")).is_clean();
    let archive = scene.archive();
    let tasks = archive.tasks();
    let found: Vec<_> = tasks
        .iter()
        .map(|(enter, after)| (enter.name("Region").trim_start_matches("chol_model_"), after.clone()))
        .collect();
    assert_eq!(found, cholesky(4));
    let workers = [archive.thread("CPU 0 ("), archive.thread("CPU 1 (")];
    assert!(
        tasks
            .iter()
            .zip(1..)
            .all(|((enter, _), nth)| enter.attribute("SubmitOrder") == Some(nth) && workers.contains(&enter.location))
    );

    scene.trace(&format!("{STARPU} {EXAMPLES}/cholesky_tag -size 256 -nblocks 4")).is_clean();
    let edges: usize = cholesky(4).iter().map(|(_, after)| after.len()).sum();
    assert_eq!(scene.archive().tasks().iter().map(|(_, after)| after.len()).sum::<usize>(), edges);
}

#[test]
fn tasks_wait_through_data_tags_and_each_other() {
    let scene = Scene::default();
    scene
        .compile("gcc", "graph.c", "$(pkg-config --cflags --libs starpu-1.3)")
        .trace(&format!("{STARPU} ./app"))
        .is_clean();
    let archive = scene.archive();
    let tasks = archive.tasks();
    assert_eq!(tasks.len(), 9);
    for (enter, after) in &tasks {
        let letters: String = after.iter().map(|&id| &tasks[id as usize - 1].0.name("Region")[..1]).collect();
        assert_eq!(enter.name("Region")[2..], letters, "{enter:?}");
    }
    scene.trace(&format!("-x StarPU {STARPU} ./app")).is_clean();
    assert!(scene.archive().tasks().is_empty());
}

#[test]
fn another_starpu_is_refused_by_name() {
    let scene = Scene::default();
    let library =
        "echo 'void _starpu_driver_start_job() {}' | gcc -shared -Wl,-soname,libstarpu-1.9.so.1 -x c - -o libstarpu.so";
    scene.run(library).exits(0);
    scene.trace("env LD_PRELOAD=./libstarpu.so true").exits(0).says("it is libstarpu-1.9.so.1, and rtrace knows");
}

#[test]
fn garbage_collections_match_ghcs_own_count() {
    let scene = Scene::default();
    scene.run(&format!("ghc -threaded -with-rtsopts=-T -outputdir . {} -o app", program("collects.hs"))).exits(0);
    // The runtime collects once more at exit.
    assert_eq!(
        scene.trace("./app").is_clean().figure("collections") + 1,
        scene.archive().calls("garbage collection") as u64
    );
}
