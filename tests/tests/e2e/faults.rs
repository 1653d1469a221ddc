//! Crashes, kills, full buffers and full disks.

use nix::sys::signal::{Signal, kill};
use rtrace_tests::{Mpi, Rng, Scene, wait_until};
use std::time::Instant;

/// As the job's first shell finds them.
const RECORDER: &str = "$(pgrep -P $PPID rt-recorder)";
const HELPER: &str = "$(pgrep -P $PPID rt-helper)";

#[test]
fn a_crashed_or_aborted_job_leaves_a_whole_archive() {
    for (scene, mpi) in Scene::all() {
        scene.build(mpi, "ends_badly.c", "");
        for (way, last_call, status) in [("crash", "MPI_Send", 139), ("abort", "MPI_Abort", 7)] {
            let command = format!("{} ./app {way}", mpi.launcher(2));
            let outcome = scene.trace(&command).says("no record, since the other side is unknown");
            let cause = if way == "crash" { "died of SIGSEGV" } else { "called MPI_Abort" };
            assert_ne!(outcome.says(&format!("ended badly: MPI Rank 0 {cause}")).code, Some(0));
            let archive = scene.archive();
            assert!(archive.regions(0).contains(&last_call) && archive.regions(1).ends_with(&["MPI_Recv"]));
            assert_eq!(archive.traffic(), [((0, 1), (1, 4)), ((1, 0), (1, 4))].into());
            let end = archive.all("PROGRAM_END").find(|end| end.location == 0).unwrap().number("Exit status");
            // A launcher may kill the aborting rank before it exits by itself.
            assert!(end == status || way == "abort" && end > 128, "{end}");
        }
    }
}

#[test]
fn a_full_ring_loses_nothing() {
    let mpi = Mpi::OpenMpi4;
    for scene in Scene::both() {
        let job = format!("exec {} ./app 60000 {RECORDER} 2", mpi.launcher(2));
        let outcome = scene.build(mpi, "overflow.c", "").trace(&format!("--buffer-size 64K sh -c '{job}'")).exits(0);
        outcome.says(" 0 lost").says("in all for the recorder");
        assert_eq!(scene.archive().traffic()[&(0, 1)].0, 30_000);
        assert!(scene.claims_all_communication());
    }
}

/// The job stops its recorder, and would wait for ever.
#[test]
fn loss_is_counted_and_marked_and_leaves_no_half_message() {
    const CALLS: u64 = 6000;
    let scene = Scene::uprobes();
    scene.build(Mpi::OpenMpi4, "overflow.c", "");
    let outcome = scene
        .trace(&format!("--buffer-size 64K sh -c 'exec {} ./app {CALLS} {RECORDER}'", Mpi::OpenMpi4.launcher(2)))
        .exits(0);
    let archive = scene.archive();
    for rank in [0, 1] {
        let events = |kind| archive.all(kind).filter(move |event| event.location == rank);
        let lost: u64 = events("ENTER").filter_map(|gap| gap.attribute("LostEvents")).sum();
        let is_true_call = |event: &&rtrace_tests::Event| {
            event.name("Region") != "EVENTS LOST" && event.attribute("EndUnseen").is_none()
        };
        let kept = events("ENTER").chain(events("LEAVE")).filter(is_true_call).count() as u64;
        assert_eq!(kept + lost, 2 * (CALLS + 2));
        assert!(lost > 0 && outcome.stderr.contains(&format!(" on MPI Rank {rank}")), "{}", outcome.stderr);
    }
    assert!(archive.traffic()[&(0, 1)].0 > 100);
    outcome.says("raise --buffer-size");
}

#[test]
fn the_job_outlives_a_killed_rtrace_and_its_spool_is_recovered() {
    for victim in ["$PPID", RECORDER, HELPER] {
        let scene = Scene::default();
        scene.build(Mpi::Mpich4, "ring.c", "");
        let ring = format!("{} ./app", Mpi::Mpich4.launcher(2));
        let mut job = scene
            .start(&format!("exec rtrace run -o out sh -c '{ring}; sleep 1; kill -9 {victim}; {ring}; echo alive'"));
        job.await_output("ranks\nthe token went round 2 ranks\nalive");
        match job.finish() {
            outcome if outcome.code.is_some() => _ = outcome.exits(0).says("was killed").says("cut short"),
            _ => wait_until("the spool is free", || scene.run("rtrace recover out").code == Some(0)),
        }
        assert_eq!(scene.archive().traffic()[&(0, 1)], (3, 892));
    }
}

#[test]
fn polls_reach_the_spool_while_their_thread_is_busy_elsewhere() {
    let scene = Scene::default();
    let poll = "from mpi4py import MPI; import time; [MPI.COMM_SELF.Iprobe() for _ in range(9)]; print(\"ready\"); time.sleep(600)";
    let mut job =
        scene.start(&format!("exec rtrace run -o out {} /usr/bin/python3 -uc '{poll}'", Mpi::OpenMpi4.launcher(1)));
    job.await_output("ready");
    let polls =
        |archive: rtrace_tests::Archive| archive.all("ENTER").filter_map(|enter| enter.attribute("Polls")).sum::<u64>();
    wait_until("the spool has them all", || {
        scene.run("mkdir -p copy; cp out/rtrace.spool copy; rtrace recover --force copy").code == Some(0)
            && polls(rtrace_tests::Archive::read(&scene.path("copy/traces.otf2"))) == 9
    });
    kill(job.pid(), Signal::SIGTERM).unwrap();
    job.finish();
    assert_eq!(polls(scene.archive()), 9);
}

#[test]
fn the_recording_stops_while_the_job_and_the_archive_have_room() {
    let mpi = Mpi::Mpich4;
    for scene in Scene::both() {
        let job = format!("{} ./app null 1000000 && head -c 200k /dev/zero > small/result", mpi.launcher(2));
        let trace = format!("rtrace run -o small {} sh -c \"{job}\"", if scene.is_fast() { "--fast" } else { "" });
        let script = format!("mount -t tmpfs -o size=5m none small && {trace} && cp -r small out");
        let outcome = scene.build(mpi, "flood.c", "").run(&format!("mkdir small; unshare -m sh -c '{script}'"));
        outcome.exits(0).says("stopped to leave room on the disk");
        assert!(scene.archive().calls("MPI_Send") > 10_000);
    }
}

#[test]
#[ignore = "needs a kernel with quotas on ext4; `cargo xtask vm` runs it"]
fn the_recording_stops_within_a_quota() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let job = format!("{} ./app null 100000 && head -c 200k /dev/zero > small/result", mpi.launcher(1));
    let trace = format!("setpriv --reuid 1 --regid 1 --clear-groups ./rtrace run -o small sh -c \"{job}\"");
    let limit = "mount -o loop,usrquota disk small && chown 1 small && setquota -u 1 0 1024 0 0 small";
    scene.build(mpi, "flood.c", "&& cp $(command -v rtrace) . && mkdir small && mkfs.ext4 -qO quota disk 64M");
    scene.run(&format!("unshare -m sh -c '{limit} && {trace}'")).exits(0).says("stopped to leave room");
}

#[test]
fn a_quota_that_cannot_be_read_gets_room_back() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    scene.build(mpi, "flood.c", "").compile("gcc", "quota.c", "-shared -fPIC -o quota.so");
    let line = format!("LD_PRELOAD=./quota.so rtrace run --keep-spool -o out {} ./app null 300000", mpi.launcher(2));
    assert_eq!(scene.run(&line).says("quota exceeded").says("cut short").stdout.lines().count(), 2);
    assert!(std::fs::metadata(scene.path("out/rtrace.spool")).unwrap().len() <= 1_800_000);
    assert!(scene.archive().calls("MPI_Send") > 10_000);
}

#[test]
fn the_recording_stops_at_its_size_and_the_job_goes_on_without_probes() {
    let mpi = Mpi::Mpich4;
    for scene in Scene::both() {
        // With the probes left in, this would take minutes.
        let job = format!("{} ./app null 200000000", mpi.launcher(2));
        let outcome = scene.build(mpi, "flood.c", "").trace(&format!("--max-size 2M --keep-spool {job}")).exits(0);
        assert_eq!(outcome.says("stopped at --max-size").stdout.lines().count(), 2);
        assert!((1_500_000..=2_000_000).contains(&std::fs::metadata(scene.path("out/rtrace.spool")).unwrap().len()));
        assert!(scene.archive().calls("MPI_Send") > 10_000);
    }
}

#[test]
fn a_killed_rank_leaves_a_whole_archive_with_the_cause() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let mut job =
        scene.build(mpi, "ends_badly.c", "").start_job(&format!("rtrace run -o out {} ./app hang", mpi.launcher(2)));
    scene.run(&format!("kill -9 $(pgrep -n -P $(pgrep -P {} mpirun))", job.pid())).exits(0);
    job.finish().says("ended badly: MPI Rank 1 died of SIGKILL");
    let archive = scene.archive();
    assert_eq!(archive.all("PROGRAM_END").find(|end| end.location == 1).unwrap().attribute("Signal"), Some(9));
}

#[test]
fn whenever_rtrace_is_killed_the_job_finishes_and_the_spool_recovers() {
    let (scene, mpi, mut rng) = (Scene::default(), Mpi::OpenMpi4, Rng(5));
    scene.build(mpi, "ring.c", "");
    let job = format!("touch began; {} ./app; touch ended", mpi.launcher(2));
    let start = Instant::now();
    scene.trace(&format!("-f main sh -c '{job}'")).is_clean();
    let whole = start.elapsed();
    for round in 0..std::env::var("RTRACE_TEST_KILLS").map_or(20, |kills| kills.parse().unwrap()) {
        scene.run("rm -rf out began ended");
        let mut traced = scene.start(&format!("exec rtrace run -o out -f main sh -c '{job}'"));
        let (own, helper) = (traced.pid().to_string(), |name| format!("$(pgrep -P {} {name})", traced.pid()));
        let victims = [own.clone(), helper("rt-recorder"), helper("rt-helper"), format!("{} {own}", helper("rt-"))];
        std::thread::sleep(whole * rng.below(1000) as u32 / 1000);
        scene.run(&format!("kill -9 {}", victims[round % 4]));
        traced.finish();
        let is_over = || scene.run(&format!("pgrep -r RSDTt -g {own}")).code == Some(1);
        wait_until(&format!("all of round {round} have ended"), is_over);
        assert_eq!(scene.path("began").exists(), scene.path("ended").exists(), "round {round}");
        if scene.path("out/rtrace.spool").exists() {
            scene.run("rtrace recover --force out").exits(0);
        }
        if scene.path("out/traces.otf2").exists() {
            scene.archive();
        }
    }
}
