//! Joins, and OpenMP.

use rtrace_tests::Scene;
use std::time::Duration;

#[test]
fn a_join_names_its_thread() {
    let scene = Scene::default();
    for flags in ["", "-static", "-fsanitize=address"] {
        scene.compile("g++", "joins.cpp", &format!("-w {flags}")).trace("-f work ./app").is_clean();
        let archive = scene.archive();
        let mut joins: Vec<_> =
            archive.all("THREAD_WAIT").map(|join| (join.location >> 32, join.number("Sequence Count"))).collect();
        joins.sort_unstable();
        assert_eq!(joins, [(0, 2), (0, 3), (3, 1)], "{flags}");
        assert_eq!(["THREAD_CREATE", "THREAD_BEGIN", "THREAD_END"].map(|kind| archive.all(kind).count()), [5; 3]);
        assert_eq!([1, 2, 3, 4].map(|thread| archive.outline(thread << 32)), ["work", "work", "", "work"]);
    }
}

#[test]
fn each_thread_of_a_team_has_the_region_and_its_barriers() {
    for scene in Scene::tiers() {
        for (compiler, flags) in [("gcc", "-O0"), ("gcc", "-O2"), ("clang", "-O0"), ("clang", "-O2")] {
            scene
                .compile(compiler, "teams.c", &format!("{flags} -fopenmp"))
                .trace_unchanged("-f late", "./app")
                .is_clean();
            let archive = scene.archive();
            // Without eBPF, threads are numbered in the order of their first events.
            let mut outlines = [0, 1, 2].map(|thread| archive.outline(thread << 32).replace("!$omp ", ""));
            outlines[1..].sort();
            for (thread, outline) in outlines.iter().enumerate() {
                let late = if thread == 2 { "late " } else { "" };
                let first = format!("parallel @teams.c:11[{late}barrier {late}implicit barrier]");
                let expected = format!("{first} {first} parallel @teams.c:19[for implicit barrier]");
                assert_eq!(*outline, expected, "{compiler} {flags}");
            }
            // All members leave together, and the sleep that follows is not part of the region.
            let regions = archive.spans("!$omp parallel @teams.c:11");
            assert!(regions.chunks(3).all(|team| team.iter().all(|region| region.leave.time == team[0].leave.time)));
            assert!(regions.iter().all(|region| archive.gap_after(region.leave) >= Duration::from_millis(20)));
            let region = archive.region("!$omp barrier");
            assert!(region.word("Role") == "BARRIER" && region.text.contains("OpenMP"), "{region:?}");
        }
    }
}

#[test]
fn open_mp_needs_no_option_and_no_symbols_and_can_be_left_out() {
    let scene = Scene::default();
    scene.compile("gcc", "teams.c", "-O2 -fopenmp -s").trace("./app").is_clean();
    assert_eq!(scene.archive().spans("!$omp parallel @app+0x").len(), 9);
    scene.trace("-x '!$omp*' ./app").is_clean();
    assert_eq!(scene.archive().all("ENTER").count(), 0);
}

#[test]
fn an_inner_team_does_not_end_the_outer_one_and_a_reduction_has_its_barrier() {
    for scene in Scene::tiers() {
        for compiler in ["gcc", "clang"] {
            scene.compile(compiler, "nested_teams.c", "-O2 -fopenmp").trace("./app").is_clean();
            let archive = scene.archive();
            let outer = archive.spans("!$omp parallel @nested_teams.c:12");
            assert!(outer.len() == 2 && outer[0].leave.time == outer[1].leave.time, "{compiler}");
            let first_inner_end = archive.spans("!$omp parallel")[0].leave.time;
            let waits = archive.spans("!$omp barrier");
            assert!(
                waits.iter().any(|wait| wait.enter.location != 0 && wait.leave.time > first_inner_end),
                "{compiler}"
            );
        }
    }
}

#[test]
fn any_thread_may_start_another_program() {
    let scene = Scene::default();
    let job =
        "import os, threading; threading.Thread(target=os.execv, args=(\"/bin/echo\", [\"echo\", \"new\"])).start()";
    assert_eq!(scene.trace(&format!("/usr/bin/python3 -c '{job}'")).is_clean().stdout, "new\n");
    assert_eq!(scene.archive().all("PROGRAM_END").next().unwrap().number("Exit status"), 0);
}
