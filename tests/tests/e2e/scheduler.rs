//! Scheduler events and metrics, checked against the kernel's own counts.

use rtrace_tests::{Archive, Mpi, Outcome, Scene, Span};
use std::time::Duration;

fn trace_preempted(scene: &Scene, options: &str) -> Outcome {
    scene.build(Mpi::Mpich4, "preempted.c", "");

    scene.trace(&format!("-f compute -f rest -f move -f touch {options} -- {} ./app", Mpi::Mpich4.launcher(1))).exits(0)
}

fn inside<'a>(archive: &'a Archive, function: &str, state: &str) -> Vec<Span<'a>> {
    archive.spans(&format!("off CPU: {state}")).into_iter().filter(|span| span.around == [function]).collect()
}

/// By how much a metric grows in a region.
fn growth(archive: &Archive, region: &str, metric: &str) -> u64 {
    let span = &archive.spans(region)[0];
    let at = |time| {
        archive.all("METRIC").filter(|event| event.time == time).find_map(|event| event.attribute(metric)).unwrap()
    };
    at(span.leave.time) - at(span.enter.time)
}

#[test]
fn preemption_is_what_the_kernel_counts_and_sleeps_and_moves_are_told_apart() {
    let scene = Scene::default();
    let outcome = trace_preempted(&scene, "--sched").is_clean().says("preempted longest: MPI Rank 0");
    let (archive, waited) = (scene.archive(), Duration::from_nanos(outcome.figure("waited")));
    let preempted: Duration = inside(&archive, "compute", "preempted").iter().map(Span::length).sum();
    assert!(
        waited > Duration::from_millis(100) && preempted.abs_diff(waited) < waited / 10,
        "{preempted:?} for {waited:?}"
    );
    assert!(inside(&archive, "rest", "blocked").iter().any(|span| span.length() >= Duration::from_millis(45)));
    let origins: Vec<_> =
        inside(&archive, "move", "").iter().filter_map(|span| span.leave.attribute("MigratedFrom")).collect();
    assert_eq!(origins, [0, 1]);
    assert!(archive.metric(0, "CPU").ends_with(&[0.0, 1.0, 0.0]));
}

#[test]
fn a_sleeping_worker_still_leaves_its_region_with_its_team() {
    let scene = Scene::default();
    scene
        .compile("gcc", "teams.c", "-O2 -fopenmp")
        .run("OMP_WAIT_POLICY=passive rtrace run -o out --sched ./app")
        .is_clean();
    let archive = scene.archive();
    assert_eq!(archive.calls("!$omp implicit barrier"), 9);
    assert!(archive.spans("off CPU: blocked").iter().any(|span| span.around.last() == Some(&"!$omp implicit barrier")));
}

#[test]
fn metrics_are_those_of_the_thread() {
    let scene = Scene::default();
    // Perf counters miss a time slice whose start the kernel did not report, and the summary says so. The test repeats
    // the recording until `touch` has no such slice.
    const UNREPORTED: &str = "whose start the kernel did not report";
    let mut recordings =
        (0..5).map(|_| trace_preempted(&scene, "--metrics cpu-time,page-faults,context-switches,minor-faults"));
    let is_fit = |outcome: &Outcome| {
        !outcome.stderr.contains(UNREPORTED) || growth(&scene.archive(), "touch", "minor-faults") >= 1000
    };
    let outcome = recordings.find(is_fit).unwrap().says(" 0 lost");
    assert_eq!(outcome.stderr.matches("note:").count(), outcome.stderr.matches(UNREPORTED).count());
    let (archive, ran) = (scene.archive(), outcome.figure("ran"));
    // The kernel leaves out the time that a hypervisor takes.
    let cpu_time = growth(&archive, "compute", "cpu-time");
    assert!(
        cpu_time > ran * 9 / 10 && cpu_time < archive.spans("compute")[0].length().as_nanos() as u64 * 3 / 4,
        "{cpu_time} for {ran}"
    );
    assert!(growth(&archive, "rest", "cpu-time") < 25_000_000 && growth(&archive, "rest", "context-switches") >= 1);
    for faults in ["page-faults", "minor-faults"] {
        assert!((1000..1020).contains(&growth(&archive, "touch", faults)), "{faults}");
        assert!(growth(&archive, "compute", faults) < 20 && growth(&archive, "MPI_Init", faults) > 0, "{faults}");
    }
    assert_eq!(archive.all("METRIC").count(), 2 * archive.all("ENTER").count());
}

#[test]
fn each_switch_that_the_kernel_counts_has_its_off_cpu_interval() {
    let scene = Scene::default();
    scene.compile("gcc", "naps.c", "-O1").trace("-f nap --sched --metrics context-switches ./app").is_clean();
    let archive = scene.archive();
    let (start, switches) = (archive.spans("nap")[0].enter.time, growth(&archive, "nap", "context-switches"));
    // A context switch inside the last probe is counted, but comes after the region.
    let departures = ["off CPU: blocked", "off CPU: preempted"].into_iter().flat_map(|state| archive.spans(state));
    let departures = departures.filter(|span| span.enter.time >= start).count() as u64;
    assert!(switches > 5000 && (switches..switches + 50).contains(&departures), "{departures} of {switches}");
}

#[test]
fn hardware_counters_are_there_or_said_to_be_missing() {
    let scene = Scene::default();
    let outcome = scene.compile("gcc", "hot.c", "-O2").trace("-f round_of_work --metrics -- ./app 1 1000000").exits(0);
    assert!(growth(&scene.archive(), "round_of_work", "cpu-time") > 0);
    if outcome.stderr.contains("no hardware counters, so cycles and instructions are left out") {
        println!("this machine has no hardware counters");
        scene.trace("--metrics instructions true").exits(125).says("cannot count instructions");
    } else {
        assert!((4_000_000..20_000_000).contains(&growth(&scene.archive(), "round_of_work", "instructions")));
    }
    scene.trace("--metrics ./app").exits(2).says("the metrics are cpu-time,");
}

#[test]
fn rss_follows_each_ranks_memory_with_and_without_privilege() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    scene.build(mpi, "grows.c", "&& cp $(command -v rtrace) . && chown 65534 .");
    for user in ["", "setpriv --reuid 65534 --regid 65534 --clear-groups env HOME=$PWD"] {
        scene
            .run(&format!("rm -rf out; {user} ./rtrace run -o out --metrics rss {} ./app", mpi.launcher(2)))
            .is_clean();
        assert!(scene.archive().all("METRIC").count() >= 6);
        let report = scene.run("rtrace report out --json").json();
        let counters = report["counters"].as_array().unwrap();
        assert_eq!(counters.len(), 2);
        for counter in counters {
            let mebibytes = |key: &str| counter[key].as_f64().unwrap() / f64::from(1 << 20);
            assert_eq!((&counter["name"], &counter["unit"]), (&"rss".into(), &"bytes".into()));
            assert!(mebibytes("peak") - mebibytes("last") > 60.0 && mebibytes("peak") < 200.0, "{counter}");
        }
    }
}
