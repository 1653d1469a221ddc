//! OpenMP's tasks, loops and locks, with libgomp and libomp.

use rtrace_tests::{Archive, Scene};
use std::collections::BTreeMap;

/// For each task in the order of their ids: the name of the function that it calls, and its predecessors.
fn graph(archive: &Archive) -> Vec<(String, Vec<u64>)> {
    let (spans, steps) = (archive.spans("!$omp task @omp_tasks.c:"), archive.spans("task_"));
    let name = |id: Option<u64>| {
        let task = spans.iter().find(|span| span.enter.attribute("TaskId") == id).unwrap();
        let inside = steps
            .iter()
            .filter(|step| step.enter.location == task.enter.location && step.leave.time <= task.leave.time);
        inside.map(|step| step.name[5..].to_string()).next_back().unwrap()
    };
    archive.tasks().into_iter().map(|(enter, after)| (name(enter.attribute("TaskId")), after)).collect()
}

#[test]
fn a_task_graph_has_the_edges_of_its_depend_clauses() {
    for scene in Scene::tiers() {
        for compiler in ["gcc -O2", "clang -O2", "gcc -O0"] {
            scene.compile(compiler, "omp_tasks.c", "-fopenmp").trace("-f 'task_*' ./app").is_clean();
            let graph = graph(&scene.archive());
            assert_eq!(graph.len(), 17, "{compiler}: {graph:?}");
            for (name, after) in &graph {
                let mut letters: Vec<_> = after.iter().map(|&id| &graph[id as usize - 1].0[..1]).collect();
                letters.sort_unstable();
                assert_eq!(name[2..], letters.concat(), "{compiler}: {graph:?}");
            }
            let tasks = &scene.run("rtrace report out --json").json()["tasks"];
            assert_eq!((&tasks["count"], &tasks["dependencies"]), (&17.into(), &14.into()));
        }
    }
}

#[test]
fn loops_and_sections_have_regions_and_teams_and_locks_have_records() {
    for scene in Scene::tiers() {
        for compiler in ["gcc", "clang"] {
            scene.compile(compiler, "omp_loops.c", "-O2 -fopenmp").trace_unchanged("", "./app").is_clean();
            let archive = scene.archive();
            let sections = "critical critical sblock[critical critical sblock] omp_set_nest_lock omp_set_nest_lock";
            let first = format!("parallel @omp_loops.c:9[for barrier {sections} for[ordered");
            for thread in [0, 1 << 32] {
                let outline = archive.outline(thread).replace("!$omp ", "");
                assert!(
                    outline.starts_with(&first) && outline.ends_with("[for implicit barrier]"),
                    "{compiler}: {outline}"
                );
            }
            let kinds = ["THREAD_FORK", "THREAD_JOIN", "THREAD_TEAM_BEGIN", "THREAD_TEAM_END"];
            assert_eq!(kinds.map(|kind| archive.all(kind).count()), [2, 2, 4, 4]);
            assert!(archive.all("THREAD_FORK").all(|fork| fork.number("# Requested Threads") == 2));
            let mut locks = BTreeMap::<u64, Vec<_>>::new();
            for event in archive.events.iter().filter(|event| event.kind.ends_with("_LOCK")) {
                locks
                    .entry(event.number("Lock"))
                    .or_default()
                    .push((event.number("Acquisition Order"), &event.kind[7..10]));
            }
            let (acquire, release) = ("ACQ", "REL");
            assert_eq!(
                Vec::from_iter(locks.into_values()),
                [[(1, acquire), (1, release), (2, acquire), (2, release)]; 3]
            );
        }
    }
}

#[test]
fn a_thread_that_begins_after_the_master_has_done_all_the_work_is_in_the_team() {
    for scene in Scene::both() {
        scene.compile("gcc", "omp_late.c", "-O2 -fopenmp").trace("taskset -c 0 ./app").exits(0);
        let archive = scene.archive();
        assert_eq!(archive.all("THREAD_TEAM_BEGIN").count(), 100);
        assert!(archive.all("THREAD_FORK").all(|fork| fork.number("# Requested Threads") == 2));
    }
}

#[test]
fn no_edge_is_lost_when_probes_move_or_tasks_are_run_at_once() {
    let scene = Scene::default();
    scene.compile("gcc", "many_tasks.c", "-O2 -fopenmp").trace_unchanged("", "./app").is_clean();
    let tasks = &scene.run("rtrace report out --json").json()["tasks"];
    assert_eq!((&tasks["count"], &tasks["dependencies"]), (&100_000.into(), &99_990.into()));
}

#[test]
fn a_thread_that_waits_for_anothers_task_does_no_work() {
    let scene = Scene::default();
    let source =
        "int main() {\n#pragma omp parallel num_threads(2)\n#pragma omp single\n#pragma omp task\nusleep(1000000);}";
    std::fs::write(scene.path("one.c"), source).unwrap();
    scene.run("gcc -w -g -fopenmp one.c -o app").exits(0);
    scene.trace("./app").is_clean();
    let report = scene.run("rtrace report out --json").json();
    assert!(report["efficiency"]["load_balance"].as_f64().unwrap() < 0.65, "{:#}", report["efficiency"]);
    assert!(report["wait_states"]["wait_at_openmp_barrier"]["seconds"].as_f64().unwrap() > 0.9);
    assert_eq!(report["root_causes"][0]["function"], "!$omp task @one.c:4");
}
