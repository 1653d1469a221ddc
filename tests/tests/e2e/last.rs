//! `--last` and `rtrace snapshot`.

use super::inspect::Endless;
use nix::sys::signal::{Signal, kill, killpg};
use rtrace_tests::{Archive, Cluster, Event, Mpi, Outcome, Rng, Running, Scene, program, python, wait_until};
use serde_json::Value;
use std::{thread::sleep, time::Duration};

const OPTIONS: &str = "-o out --force -f main -f solve -f step";
const CHECKPOINT: &str = "wrote a checkpoint";

fn start(scene: &Scene, mpi: Mpi, last: &str, arguments: &str) -> Running {
    let rtrace = format!("env RTRACE_LOG=rtrace_recorder::spool=debug {}", scene.rtrace_run());
    scene.start_job(&format!("{rtrace} {OPTIONS} --last {last} -- {} ./app {arguments}", mpi.launcher(2)))
}

fn await_checkpoints(job: &Running, count: usize) {
    wait_until("there are checkpoints", || job.messages().matches(CHECKPOINT).count() >= count);
}

fn stop(scene: &Scene, mut job: Running) -> Outcome {
    scene.run("touch stop");
    job.finish()
}

fn read(scene: &Scene, folder: &str) -> Archive {
    Archive::read(&scene.path(folder).join("traces.otf2"))
}

/// Asserts that the archive has lost the job's start, and has all records of `long_run.c` but for those at its edges.
#[track_caller]
fn has_whole_steps(archive: &Archive, rank: u64) {
    assert_eq!(archive.calls("MPI_Init"), 0);
    let own: Vec<&Event> = archive.events.iter().filter(|event| event.location == rank).collect();
    let is_call = |event: &Event, name| event.kind == "ENTER" && event.name("Region") == name;
    let steps: Vec<_> = own.split(|event| is_call(event, "MPI_Bcast")).collect();
    assert!(steps.len() > 20, "{}", steps.len());
    for step in &steps[5..steps.len() - 5] {
        let of = |kinds: &'static [&str]| step.iter().filter(move |event| kinds.contains(&&*event.kind));
        let collectives: Vec<_> = of(&["MPI_COLLECTIVE_END"]).collect();
        let [sends, receives] = [&["MPI_SEND", "MPI_ISEND"], &["MPI_RECV", "MPI_IRECV"]].map(|kinds| of(kinds).count());
        assert_eq!(
            (sends, receives, collectives.len(), of(&["RMA_PUT", "RMA_COLLECTIVE_END"]).count()),
            (4, 4, 5, 2),
            "{step:#?}"
        );
        let count =
            collectives[0].number("Received").max(collectives[0].number("Sent") / archive.processes().len() as u64);
        for receive in of(&["MPI_RECV", "MPI_IRECV"]).filter(|receive| ![7, 9].contains(&receive.number("Tag"))) {
            assert_eq!(receive.number("Length"), 4 * count, "{step:#?}");
            assert_eq!(
                receive.name("Communicator"),
                if receive.number("Tag") == 8 { "ring" } else { "MPI_COMM_WORLD" }
            );
        }
    }
}

/// The messages with the tag 9 look alike, so only counting them from the job's start shows which belong together.
#[track_caller]
fn pairs_late_messages(archive: &Archive) {
    let times =
        |kind, rank| archive.all(kind).filter(move |it| it.location == rank && it.number("Tag") == 9).map(|it| it.time);
    let (sent, received) = (times("MPI_SEND", 0).next().unwrap(), times("MPI_RECV", 1).next().unwrap());
    let barriers = archive.all("ENTER").filter(|it| it.location == 1 && it.name("Region") == "MPI_Barrier");
    assert_eq!(barriers.filter(|barrier| (sent..received).contains(&barrier.time)).count(), 3);
}

fn total<'a>(profile: &'a Value, list: &str, name: &str) -> &'a Value {
    profile[list].as_array().unwrap().iter().find(|line| line["name"] == name).expect(name)
}

#[test]
fn the_end_of_a_job_resolves_fully_and_the_totals_cover_all_of_it() {
    for (scene, mpi) in Scene::tiers().zip(Mpi::DEBIAN.into_iter().cycle()) {
        let job = start(scene.build(mpi, "long_run.c", "-g"), mpi, "1s", "2000");
        await_checkpoints(&job, 5);
        scene.run("rtrace snapshot out").exits(0).says("archive: out/snapshot-1/traces.otf2");
        let outcome = stop(&scene, job).exits(0).says(" 0 lost").says("the archive has the end of");
        assert!(!outcome.stderr.contains("not seen to end"), "{}", outcome.stderr);
        for archive in [read(&scene, "out/snapshot-1"), scene.archive()] {
            (0..2).for_each(|rank| has_whole_steps(&archive, rank));
            pairs_late_messages(&archive);
            assert!(archive.outline(1).starts_with("main[") && archive.calls("solve") == 2);
            assert!(archive.all("ENTER").take(2).all(|enter| enter.attribute("BeginUnseen") == Some(1)));
        }
        assert!(!scene.claims_all_communication());

        let (profile, steps) =
            (serde_json::from_str(&scene.read("out/rtrace-profile.json")).unwrap(), outcome.figure("steps: "));
        assert!(scene.archive().calls("step") < steps as usize * 3 / 2);
        for (name, calls) in [
            ("main", 1),
            ("solve", 1),
            ("step", steps),
            ("MPI_Irecv", steps + 1),
            ("MPI_Comm_dup", steps),
            ("MPI_Init", 1),
        ] {
            assert_eq!(total(&profile, "regions", name)["calls"], 2 * calls, "{name}");
        }
        let seconds = |list, name, key: &str| total(&profile, list, name)[key].as_f64().unwrap();
        let sum: f64 =
            profile["regions"].as_array().unwrap().iter().map(|line| line["exclusive_seconds"].as_f64().unwrap()).sum();
        assert!((sum - seconds("regions", "main", "inclusive_seconds")).abs() < 1e-6, "{profile}");
        let sampled = seconds("sampled_functions", "solve", "inclusive_seconds")
            / seconds("regions", "solve", "inclusive_seconds");
        assert!((0.7..1.3).contains(&sampled), "{sampled}");
        assert!(scene.run("rtrace report out").exits(0).stdout.contains("of the run left out by --last"));
    }
}

#[test]
fn memory_and_disk_stay_level() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job = start(scene.build(mpi, "long_run.c", "-g"), mpi, "8M", "0");
    let figures = || {
        let memory = format!("grep RssAnon /proc/$(pgrep -P {} rt-recorder)/status", job.pid());
        [scene.path("out/rtrace.spool").metadata().unwrap().len(), 1024 * scene.run(&memory).figure("RssAnon:")]
    };
    await_checkpoints(&job, 10);
    let early = figures();
    // Each checkpoint frees at least a tenth of the window.
    await_checkpoints(&job, 110);
    let late = figures();
    println!("{early:?} {late:?}");
    assert!(late[0] <= 2 * early[0] && late[1] <= early[1] + (16 << 20));
    stop(&scene, job).exits(0).says(" 0 lost");
}

#[test]
fn threads_and_processes_that_have_ended_expire_too() {
    for scene in [Scene::default(), Scene::unprivileged()] {
        let script = "sh -c 'echo ready; until [ -e stop ]; do sleep 0.01; done'";
        let job = scene.start_job(&format!(
            "env RTRACE_LOG=rtrace_recorder::spool=debug {} -o out --last 1s -- {script}",
            scene.rtrace_run()
        ));
        await_checkpoints(&job, 20);
        let sizes: Vec<u64> = job
            .messages()
            .split("bytes=")
            .skip(1)
            .map(|rest| rest.split(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(2 * sizes[19] < 3 * sizes[10], "{sizes:?}");
        stop(&scene, job).exits(0);
        assert!(scene.archive().processes()[0].starts_with("dash") || scene.archive().processes()[0].starts_with("sh"));
    }
}

#[test]
fn the_ranks_of_earlier_jobs_expire() {
    let (scene, launcher) = (Scene::default(), Mpi::Mpich4.launcher(2));
    scene
        .build(Mpi::Mpich4, "ring.c", "")
        .trace(&format!("--last 1s -- sh -c 'for job in $(seq 20); do {launcher} ./app; sleep 0.3; done'"))
        .exits(0);
    assert!((2..=10).contains(&scene.archive().processes().len()), "{:?}", scene.archive().processes());
    let profile = serde_json::from_str(&scene.read("out/rtrace-profile.json")).unwrap();
    assert_eq!(total(&profile, "regions", "MPI_Init")["calls"], 40);
}

#[test]
fn a_kill_at_any_moment_leaves_a_recording_that_recovers() {
    let (scene, mpi, mut rng) = (Scene::default(), Mpi::OpenMpi4, Rng(11));
    scene.build(mpi, "long_run.c", "-g");
    for _ in 0..5 {
        let mut job = start(&scene, mpi, "1s", "1000");
        await_checkpoints(&job, 2);
        sleep(Duration::from_millis(rng.below(300) as u64));
        killpg(job.pid(), Signal::SIGKILL).unwrap();
        job.finish();
        scene
            .run("touch stop; flock out/rtrace.spool true; rtrace recover out")
            .exits(0)
            .says("cut short")
            .says("the end of");
        assert!(scene.archive().all("MPI_RECV").count() > 100);
    }
}

#[test]
fn a_crash_gives_the_archive_and_a_hang_gives_a_snapshot() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job = start(scene.build(mpi, "long_run.c", "-g"), mpi, "1s", "1000 crash");
    await_checkpoints(&job, 2);
    stop(&scene, job).says("MPI Rank 1 died of SIGABRT").says("the archive has the end of");

    let mut job = Endless(start(&scene, mpi, "1s", "2000 hang"));
    await_checkpoints(&job.0, 1);
    scene.run("touch stop");
    job.0.await_message("what led up to the hang is in out/snapshot-hang");
    has_whole_steps(&read(&scene, "out/snapshot-hang"), 0);
    kill(job.0.pid(), Signal::SIGTERM).unwrap();
    job.0.finish().says("Deadlock: ranks 0-1 wait for each other in MPI_Recv");
    assert!(scene.archive().outline(0).ends_with("MPI_Recv?]?"));
}

#[test]
fn attach_keeps_the_last_part_too() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job = scene.build(mpi, "steady.c", "").start_job(&format!("{} ./app", mpi.launcher(4)));
    scene.attach(&job, "--last 1s --duration 3s").exits(0).says("the archive has the end of");
    super::attach::is_steady_within(&scene.archive(), 3);
    scene.stop_job(job);
}

#[test]
fn open_functions_of_a_script_and_all_kinds_of_events_pass_the_cut() {
    let scene = Scene::default();
    std::fs::write(
        scene.path("loop.py"),
        "import time\ndef nap(): time.sleep(0.01)\ndef outer():\n  for _ in range(300): nap()\nouter()\n",
    )
    .unwrap();
    scene.trace(&format!("--last 1s --lang python --sched --metrics rss -- {} loop.py", python())).is_clean();
    let (archive, profile) = (scene.archive(), serde_json::from_str(&scene.read("out/rtrace-profile.json")).unwrap());
    assert!(
        archive.outline(0).contains("outer[") && (20..200).contains(&archive.calls("nap")),
        "{}",
        archive.outline(0)
    );
    assert_eq!(total(&profile, "regions", "nap")["calls"], 300);

    scene.run(&format!("cc -O1 -g -fopenmp {} -o app", program("long_teams.c"))).exits(0);
    scene.trace("--last 1s -f '*@app' -- ./app").exits(0).says("the archive has the end of");
    scene.archive();
    scene.run("rtrace report out && rtrace export out --format perfetto -o trace").exits(0);

    scene.trace("--last 1s -f work -- ./app alone").exits(0).says("the archive has the end of");
    let archive = scene.archive();
    assert_eq!(
        archive
            .spans("!$omp implicit barrier")
            .iter()
            .filter(|wait| wait.length() > Duration::from_millis(500))
            .count(),
        2
    );
}

#[test]
fn a_snapshot_covers_all_hosts() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let cluster = Cluster::start(scene.build(mpi, "steady.c", ""), "");
    let mut job = cluster.spawn(&format!("rtrace run -o out --last 2s -- {} ./app", Cluster::mpirun(mpi)));
    job.await_output("ready");
    cluster
        .run("sleep 4; rtrace snapshot out -o early")
        .exits(0)
        .says("4 ranks on 2 hosts")
        .says("the archive has the end of");
    scene.run("touch stop");
    job.finish().exits(0).says("the archive has the end of");
    for archive in [read(&scene, "early"), scene.archive()] {
        super::attach::is_steady_within(&archive, archive.calls("MPI_Irecv") / 4 / 2);
    }
}

#[test]
fn a_whole_recording_has_snapshots_too_and_mistakes_are_named() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let job =
        scene.build(mpi, "long_run.c", "").start_job(&format!("rtrace run -o out {} ./app 5000", mpi.launcher(2)));
    let outcome = scene.run("sleep 1; rtrace snapshot out").exits(0);
    assert!(!outcome.stderr.contains("cut short") && read(&scene, "out/snapshot-1").calls("MPI_Init") == 2);
    scene.run("rtrace snapshot out -o out --force").exits(125).says("a folder of its own");
    scene.run("rtrace snapshot out -o out/snapshot-1").exits(125).says("already contains a recording");
    stop(&scene, job).is_clean();
    scene.run("rtrace snapshot out").exits(125).says("nothing is being recorded to out");

    let job = scene.start_job(&format!("rtrace run -o totals --profile {} ./app 5000", mpi.launcher(2)));
    scene.run("rtrace snapshot totals").exits(125).says("--profile writes its totals only at the end");
    assert_eq!(scene.run("ls totals").stdout, "rtrace.spool\n");
    stop(&scene, job).exits(0);
}
