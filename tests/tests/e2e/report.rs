//! `rtrace report`.

use rtrace_tests::{Mpi, Rng, Scene, annotations, program, python};
use serde_json::{Value, json};

pub fn write_graph(scene: &Scene) -> &Scene {
    scene.run(&format!("{} {}", python(), program("write_graph.py"))).exits(0);
    scene
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn all(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

#[test]
fn planted_delays_have_their_causes_and_amounts() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let printed = scene.build(mpi, "delays.c", "-g -O0").trace_ranks(mpi, 3, "./app").is_clean();
    let arrival = |case: &str, rank: usize| -> f64 {
        printed.stdout.lines().find_map(|line| line.strip_prefix(&format!("{case} {rank} "))).unwrap().parse().unwrap()
    };
    let report = scene.run("rtrace report out --json").json();
    let cases: [(_, _, _, _, &[usize]); 9] = [
        ("in_recv", "late_sender", "MPI_Recv", 1, &[0]),
        ("in_wait", "late_sender", "MPI_Wait", 2, &[0]),
        ("in_waitall", "late_sender", "MPI_Waitall", 1, &[0]),
        ("in_sendrecv", "late_sender", "MPI_Sendrecv", 2, &[0]),
        ("in_ssend", "late_receiver", "MPI_Ssend", 1, &[0]),
        ("in_barrier", "wait_at_barrier", "MPI_Barrier", 2, &[0, 1]),
        ("in_allreduce", "wait_at_nxn", "MPI_Allreduce", 1, &[0, 2]),
        ("in_bcast", "late_broadcast", "MPI_Bcast", 2, &[0, 1]),
        ("in_reduce", "early_reduce", "MPI_Reduce", 1, &[0]),
    ];
    let mut late_sender = 0.0;
    for (case, kind, call, late, waiters) in cases {
        let planted: f64 = waiters.iter().map(|&waiter| arrival(case, late) - arrival(case, waiter)).sum();
        let is_here = |cause: &&Value| cause["call_site"].as_str().unwrap().starts_with(&format!("{case},"));
        let cause = all(&report["wait_states"][kind]["causes"]).find(is_here).expect(case);
        assert_eq!((&cause["rank"], &cause["waiting_in"]), (&json!(late), &json!(call)), "{case}");
        assert!((number(&cause["seconds"]) / planted - 1.0).abs() < 0.05, "{cause} for {planted}");
        // Those that do not wait for the late rank in this call do so at the next barrier.
        let is_root = |cause: &&Value| cause["late_call_site"].as_str().unwrap().starts_with(&format!("{case},"));
        let root = all(&report["root_causes"]).find(is_root).expect(case);
        assert!(root["rank"] == late && number(&root["seconds"]) > 0.9 * planted, "{root}");
        late_sender += if kind == "late_sender" { planted } else { 0.0 };
    }
    assert!((number(&report["wait_states"]["late_sender"]["seconds"]) / late_sender - 1.0).abs() < 0.05);
    // Rank 0 is never the last.
    assert!(all(&report["critical_path"]["ranks"]).take(2).all(|share| share["rank"] != 0));
    let text = scene.run("rtrace report out/traces.otf2").exits(0).stdout;
    assert!(text.contains("rank 1 at MPI_Allreduce in in_allreduce, delays.c:"), "{text}");
}

#[test]
fn the_task_figures_are_those_worked_out_by_hand() {
    let tasks = write_graph(&Scene::default()).run("rtrace report out --json").json()["tasks"].take();
    let thousandths =
        |of: &Value, keys: &[&str]| keys.iter().map(|&key| (1e3 * number(&of[key])).round()).collect::<Vec<_>>();
    let ids = |key: &str| all(&tasks[key]).map(|task| number(&task["id"])).collect::<Vec<_>>();
    // Of 100 ms the workers are busy for 70 and 50. The longest chain is 1, 6, 7, with 10, 50 and 20 ms.
    let keys = ["span_seconds", "area_bound_seconds", "critical_path_bound_seconds", "idle_share"];
    assert_eq!(thousandths(&tasks, &keys), [100.0, 60.0, 80.0, 400.0]);
    assert_eq!((ids("last_chain"), ids("outliers")), (vec![1.0, 6.0, 7.0], vec![6.0]));
    assert_eq!([&tasks["count"], &tasks["dependencies"], &tasks["iterations"]], [7, 7, 2]);
    let keys = ["idle_share", "task_size", "task_seconds", "iteration_seconds"];
    let workers: Vec<_> = all(&tasks["workers"]).map(|worker| thousandths(worker, &keys)).collect();
    assert_eq!(workers, [[300.0, 0.0, 12.0, 0.0], [500.0, 2000.0, 50.0, 20.0]]);
}

#[test]
fn control_characters_in_a_name_do_not_reach_the_terminal() {
    let text = write_graph(&Scene::default()).run("rtrace report out").exits(0).stdout;
    assert!(text.contains("=1+\"2\",\u{fffd}[2J") && !text.contains('\x1b'), "{text}");
}

#[test]
fn stealing_is_reported_as_the_program_counts_it() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    scene.build(mpi, "stealing.c", &format!("-I {}", annotations()));
    let printed = scene.trace(&format!("--sched --message-kind hdph {} ./app", mpi.launcher(3))).exits(0).stdout;
    let report = scene.run("rtrace report out --json").json();
    for line in printed.lines() {
        let own: Vec<f64> = line.replace(':', "").split(' ').map(|word| word.parse().unwrap()).collect();
        let kinds = all(&report["message_kinds"]).find(|kinds| kinds["rank"] == own[0]).unwrap();
        let count = |value: &Value| value.as_f64().unwrap_or(0.0);
        assert_eq!(["FISH", "NOWORK", "SCHEDULE", "PUSH"].map(|kind| count(&kinds["sent"][kind])), own[1..5]);
        assert_eq!(count(&kinds["steals"]["granted"]) + count(&kinds["steals"]["refused"]), own[1]);
        let pool =
            all(&report["counters"]).find(|counter| counter["rank"] == own[0] && counter["name"] == "spark pool");
        assert_eq!(pool.map_or(0.0, |pool| number(&pool["peak"])), own[8]);
    }
    assert!(printed.lines().count() == 3 && report["preemption"].is_object() && report["quality"]["overhead"].is_f64());
}

#[test]
fn eztraces_archive_gives_a_profile_and_a_warning() {
    let (scene, launcher) = (Scene::default(), Mpi::OpenMpi4.launcher(2));
    scene.run(&format!("{launcher} eztrace -t openmpi -o ez lmp -in /usr/share/lammps/examples/melt/in.melt")).exits(0);
    let report = scene.run("rtrace report ez --json").json();
    let sends = all(&report["profile"]["regions"]).find(|region| region["name"] == "MPI_Send").unwrap();
    assert_eq!((&report["ranks"], &sends["calls"]), (&json!(2), &json!(2034)));
    assert!(scene.run("rtrace report ez").exits(0).stdout.contains("warning: the archive lacks the receives of"));
}

#[test]
fn a_damaged_archive_gives_a_report_or_names_the_file() {
    let (scene, mpi, mut rng) = (Scene::default(), Mpi::Mpich4, Rng(3));
    scene.build(mpi, "communicators.c", "").trace_ranks(mpi, 4, "./app").exits(0);
    for file in ["out/traces.otf2", "out/traces.def", "out/traces/1.evt"] {
        let whole = std::fs::read(scene.path(file)).unwrap();
        std::fs::write(scene.path(file), &whole[..whole.len() / 8]).unwrap();
        scene.run("rtrace report out").exits(125).says(&format!("cannot read {file}"));
        for round in 0..60 {
            let mut bytes = whole.clone();
            (0..=round % 5).for_each(|_| bytes[rng.below(whole.len())] = rng.below(256) as u8);
            std::fs::write(scene.path(file), bytes).unwrap();
            let command = [
                "report out --html page",
                "export out --format perfetto -o trace",
                "export out --format parquet -o tables",
            ];
            let outcome =
                scene.run(&format!("ulimit -v 4000000; RAYON_NUM_THREADS=2 timeout 60 rtrace {}", command[round % 3]));
            if outcome.code != Some(0) {
                outcome.exits(125).says("cannot read out/traces");
            }
        }
        std::fs::write(scene.path(file), whole).unwrap();
    }
    scene.run("rm out/traces/2.evt; rtrace report out").exits(125).says("cannot read out/traces/2.evt");
    scene.run("mkdir empty; rtrace report empty").exits(125).says("holds no .otf2 file");
}
