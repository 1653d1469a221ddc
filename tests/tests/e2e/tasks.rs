//! The runtimes that need no option: StarPU and GHC.

use rtrace_tests::{ARCH, Archive, Mpi, Scene, program, rtrace};
use std::collections::HashMap;

const SETTINGS: &str = "env STARPU_HOME=. STARPU_SILENT=1 STARPU_NCPU=2 STARPU_WORKERS_NOBIND=1";
const LIBRARIES: &str = ARCH.libraries;

struct StarPu {
    version: &'static str,
    /// The folder that its packages are unpacked in.
    root: String,
    /// What goes in front of a program's path.
    run: String,
    /// The names of the tasks in its Cholesky example: POTRF, TRSM, SYRK and GEMM.
    kernels: [&'static str; 4],
}

/// Whether the updates of one tile wait for each other.
#[derive(Clone, Copy, PartialEq)]
enum Updates {
    Ordered,
    Commuting,
}

impl StarPu {
    /// The system's 1.3, and the 1.4 of a newer Debian, which needs its own C library.
    fn both() -> impl Iterator<Item = Self> {
        let folder = rtrace().parent().unwrap().with_file_name("starpu-1.4");
        assert!(folder.exists(), "{} is missing; run the tests with `cargo xtask test`", folder.display());
        let root = folder.display().to_string();
        let run = format!("{SETTINGS} '{root}'/{LIBRARIES}/{} --library-path '{root}'/{LIBRARIES}", ARCH.loader);
        let kernels = ["chol_model_11", "chol_model_21", "chol_model_22", "chol_model_22"];
        let old = Self { version: "1.3", root: String::new(), run: SETTINGS.into(), kernels };
        let new = Self { version: "1.4", root, run, kernels: ["POTRF", "TRSM", "SYRK", "GEMM"] };
        [old, new].into_iter().inspect(|starpu| println!("with StarPU {}", starpu.version))
    }

    fn example(&self, name: &str) -> String {
        format!("{} '{}'/{LIBRARIES}/starpu/{name}", self.run, self.root)
    }

    /// A compiler's flags for the `libraries`. The newer C library is not there until the program runs.
    fn flags(&self, libraries: &[&str]) -> String {
        let Self { version, root, .. } = self;
        let files = libraries.iter().map(|name| format!("'{root}'/{LIBRARIES}/lib{name}-{version}.so"));
        let files = files.collect::<Vec<_>>().join(" ");
        let headers = format!("-I '{root}'/usr/include/starpu/{version} -idirafter '{root}'/usr/include");
        format!("{headers} {files} -Wl,--allow-shlib-undefined")
    }

    /// The tasks of a tiled Cholesky factorisation in the order of submission, with their iterations and predecessors.
    fn cholesky(&self, tiles: u64, updates: Updates) -> Vec<(&'static str, Option<u64>, Vec<u64>)> {
        let (mut tasks, mut writers) = (vec![], HashMap::<_, Vec<u64>>::new());
        let [potrf, trsm, syrk, gemm] = self.kernels;
        for k in 0..tiles {
            let mut submit = |name, tiles: &[(u64, u64)]| {
                let commutes = updates == Updates::Commuting && [syrk, gemm].contains(&name);
                let awaited = tiles.iter().skip(commutes.into()).filter_map(|tile| writers.get(tile));
                let mut after: Vec<u64> = awaited.flatten().copied().collect();
                after.sort_unstable();
                after.dedup();
                tasks.push((name, Some(k), after));
                let own = writers.entry(tiles[0]).or_default();
                own.retain(|_| commutes);
                own.push(tasks.len() as u64);
            };
            submit(potrf, &[(k, k)]);
            (k + 1..tiles).for_each(|m| submit(trsm, &[(m, k), (k, k)]));
            for n in k + 1..tiles {
                (n..tiles).for_each(|m| submit(if m == n { syrk } else { gemm }, &[(m, n), (m, k), (n, k)]));
            }
        }
        tasks
    }
}

/// Asserts the number of tasks, and that each has the predecessors whose letters follow the `<` in its name.
#[track_caller]
fn waits_as_named(archive: &Archive, count: usize) {
    let tasks = archive.tasks();
    assert_eq!(tasks.len(), count);
    for (enter, after) in &tasks {
        let mut letters: Vec<_> = after.iter().map(|&id| &tasks[id as usize - 1].0.name("Region")[..1]).collect();
        letters.sort_unstable();
        assert_eq!(enter.name("Region")[2..], letters.concat(), "{enter:?}");
    }
}

#[test]
fn cholesky_has_its_tasks_and_every_edge() {
    for starpu in StarPu::both() {
        let scene = Scene::default();
        scene.trace(&starpu.example("examples/cholesky_implicit -size 256 -nblocks 4")).is_clean();
        let archive = scene.archive();
        let tasks = archive.tasks();
        let found: Vec<_> = tasks
            .iter()
            .map(|(enter, after)| (enter.name("Region"), enter.attribute("Iteration"), after.clone()))
            .collect();
        assert_eq!(found, starpu.cholesky(4, Updates::Ordered));
        let workers = [archive.thread("CPU 0 ("), archive.thread("CPU 1 (")];
        assert!(
            tasks
                .iter()
                .zip(1..)
                .all(|((enter, _), nth)| enter.attribute("SubmitOrder") == Some(nth)
                    && workers.contains(&enter.location))
        );

        scene.trace(&starpu.example("examples/cholesky_tag -size 256 -nblocks 4")).is_clean();
        let edges: usize = starpu.cholesky(4, Updates::Ordered).iter().map(|(.., after)| after.len()).sum();
        assert_eq!(scene.archive().tasks().iter().map(|(_, after)| after.len()).sum::<usize>(), edges);
    }
}

#[test]
fn tasks_wait_through_data_tags_and_each_other() {
    for starpu in StarPu::both() {
        let scene = Scene::default();
        scene.compile("gcc", "graph.c", &starpu.flags(&["starpu"])).trace(&format!("{} ./app", starpu.run)).is_clean();
        let archive = scene.archive();
        waits_as_named(&archive, 16);
        let tasks = archive.tasks();
        let in_iterations =
            tasks.iter().filter_map(|(enter, _)| Some((enter.name("Region"), enter.attribute("Iteration")?)));
        assert_eq!(in_iterations.collect::<Vec<_>>(), [("j<", 7), ("k<j", 7), ("l<j", 7)]);
        scene.trace(&format!("-x StarPU {} ./app", starpu.run)).is_clean();
        assert!(scene.archive().tasks().is_empty());
    }
}

#[test]
fn tasks_wait_for_the_tasks_of_other_ranks() {
    for starpu in StarPu::both() {
        let scene = Scene::default();
        scene.build(Mpi::OpenMpi4, "graph_mpi.c", &starpu.flags(&["starpumpi", "starpu"]));
        for communicator in ["", "reversed"] {
            scene.trace_ranks(Mpi::OpenMpi4, 2, &format!("{} ./app {communicator}", starpu.run)).is_clean();
            waits_as_named(&scene.archive(), 14);
        }
    }
}

#[test]
fn cholesky_on_three_ranks_has_every_edge() {
    for starpu in StarPu::both() {
        let scene = Scene::default();
        scene.trace_ranks(Mpi::OpenMpi4, 3, &starpu.example("mpi/mpi_cholesky -size 320 -nblocks 5")).is_clean();
        // The ranks number their tasks differently, so an edge is compared by the iterations of its ends.
        let edges = |tasks: Vec<(Option<u64>, Vec<u64>)>| {
            let iteration = |&id: &u64| tasks[id as usize - 1].0;
            let all = tasks.iter().flat_map(|(own, after)| after.iter().map(|id| (*own, iteration(id))));
            let mut all: Vec<_> = all.collect();
            all.sort_unstable();
            all
        };
        let archive = scene.archive();
        let found = archive.tasks().into_iter().map(|(enter, after)| (enter.attribute("Iteration"), after));
        let expected =
            starpu.cholesky(5, Updates::Commuting).into_iter().map(|(_, iteration, after)| (iteration, after));
        assert_eq!(edges(found.collect()), edges(expected.collect()));
    }
}

#[test]
fn tasks_that_wait_for_an_untraced_rank_are_counted() {
    for starpu in StarPu::both() {
        let (scene, app) = (Scene::default(), format!("{} ./app", starpu.run));
        scene.build(Mpi::OpenMpi4, "graph_mpi.c", &starpu.flags(&["starpumpi", "starpu"]));
        let line = format!("{} rtrace run -o out -- {app} : -n 1 {app}", Mpi::OpenMpi4.launcher(1));
        // These are e, h, j, m and n.
        scene.run(&line).exits(0).says("5 of the tasks may lack predecessors in other processes");
    }
}

#[test]
fn starvz_gets_the_iterations_and_the_submitted_and_ready_tasks() {
    for starpu in StarPu::both() {
        let scene = Scene::default();
        scene.trace(&starpu.example("examples/cholesky_implicit -size 256 -nblocks 4")).is_clean();
        scene.run("rtrace export out --format starvz -o vz && gunzip vz/*.gz").exits(0);
        let [states, variables] = ["worker_state", "variable"].map(|name| scene.read(&format!("vz/paje.{name}.csv")));
        let cell = |row: &str, column: usize| row.split(',').nth(column).unwrap().parse::<f64>().unwrap();
        let (start, end, value, job, iteration) = (3, 4, 6, 12, 17);
        let mut rows: Vec<_> = states.lines().skip(1).collect();
        rows.sort_by_key(|row| cell(row, job) as u64);
        let iterations: Vec<_> = rows.iter().map(|row| Some(cell(row, iteration) as u64)).collect();
        assert_eq!(
            iterations,
            starpu.cholesky(4, Updates::Ordered).iter().map(|&(_, iteration, _)| iteration).collect::<Vec<_>>()
        );

        // The area under a count is the sum of the times for which each task is counted.
        let area = |name: &str| {
            let steps = variables.lines().filter(|row| row.starts_with(&format!("Variable,0_sched,Number of {name}")));
            steps.map(|row| (cell(row, end) - cell(row, start)) * cell(row, value)).sum::<f64>()
        };
        let (archive, mut submitted, mut ready) = (scene.archive(), 0.0, 0.0);
        for ((enter, after), row) in archive.tasks().iter().zip(&rows) {
            let submission = cell(row, start) - enter.attribute("SinceSubmission").unwrap() as f64 / 1e6;
            submitted += cell(row, end) - submission;
            ready +=
                cell(row, start) - after.iter().map(|&id| cell(rows[id as usize - 1], end)).fold(submission, f64::max);
        }
        assert!((area("Submitted") - submitted).abs() < 1e-4, "{submitted} ms: {variables}");
        assert!((area("Ready") - ready).abs() < 1e-4, "{ready} ms: {variables}");
    }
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
