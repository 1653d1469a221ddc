//! Jobs that hang while they are traced: `--on-hang`, the summary, and a debugger from outside.

use super::inspect::Endless;
use nix::sys::signal::{Signal, kill};
use rtrace_tests::{Cluster, Mpi, Scene, wait_until};

const DEADLOCK: &str = "Deadlock: ranks 1-2 wait for each other in MPI_Waitall";

fn start(scene: &Scene, options: &str, command: &str) -> Endless {
    Endless(scene.start_job(&format!("{} -o out --force {options} -- {command}", scene.rtrace_run())))
}

#[test]
fn on_hang_prints_the_diagnosis_once_and_the_summary_has_it_too() {
    for (scene, mpi) in Scene::tiers().zip(Mpi::DEBIAN.into_iter().cycle()) {
        scene.build(mpi, "hangs.c", "-g -O2");
        let mut job = start(&scene, "--on-hang 1", &format!("{} ./app tags", mpi.launcher(4)));
        job.0.await_message(DEADLOCK).await_message("rank 1 waits for the tag 6, but rank 2 has sent it the tag 5");
        kill(job.0.pid(), Signal::SIGTERM).unwrap();
        let messages = job.0.finish().stderr;
        assert_eq!(
            (messages.matches("is left running").count(), messages.matches(DEADLOCK).count()),
            (1, 2),
            "{messages}"
        );
    }
}

#[test]
fn a_job_that_is_ended_while_it_hangs_gets_the_diagnosis_with_no_option() {
    for (scene, mpi) in [Scene::default(), Scene::unprivileged()].into_iter().zip(Mpi::DEBIAN) {
        scene.build(mpi, "hangs.c", "-g -O2");
        let mut job = start(&scene, "-v", &format!("{} ./app tags", mpi.launcher(4)));
        job.0.await_message("no process has made progress");
        kill(job.0.pid(), Signal::SIGTERM).unwrap();
        job.0.finish().says("it was making no progress before its end").says(DEADLOCK);
    }
}

#[test]
fn a_job_that_recovers_has_no_hang_in_its_summary() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let outcome =
        scene.build(mpi, "hangs.c", "-g -O2").trace(&format!("--on-hang 0.5 -- {} ./app slow 2", mpi.launcher(4)));
    let messages = outcome.is_clean().stderr;
    assert!(!messages.contains("Deadlock") && !messages.contains("before its end"), "{messages}");
}

#[test]
fn a_job_that_recovers_and_then_crashes_has_no_hang_in_its_summary() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let outcome =
        scene.build(mpi, "hangs.c", "-g -O2").trace(&format!("--on-hang 1 -- {} ./app crashes", mpi.launcher(4)));
    let messages = outcome.says("MPI Rank 3 died of SIGABRT").stderr;
    assert!(!messages.contains("before its end"), "{messages}");
}

#[test]
fn on_hang_sees_the_orphans_that_wait_all_waits_for() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let command = format!("sh -c '{} ./app tags & echo $! > pid'", mpi.launcher(4));
    let mut job = start(scene.build(mpi, "hangs.c", "-g -O2"), "--wait-all --on-hang 1", &command);
    job.0.await_message(DEADLOCK);
    scene.run("kill $(cat pid)").exits(0);
    job.0.finish().exits(0);
}

#[test]
fn on_hang_joins_the_hosts() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let cluster = Cluster::start(scene.build(mpi, "hangs.c", "-g -O2"), "");
    let mut job = cluster
        .spawn(&format!("echo $$ > pid; exec rtrace run -o out --on-hang 1 -- {} ./app tags", Cluster::mpirun(mpi)));
    job.await_message(DEADLOCK);
    cluster.run("kill $(cat pid)").exits(0);
    job.finish().says("4 ranks on 2 hosts").says("it was making no progress before its end");
    assert!(!scene.run("ls -A out").stdout.contains("hang"));
}

#[test]
fn gdb_and_inspect_can_look_at_a_traced_job() {
    for scene in Scene::tiers() {
        let mpi = Mpi::OpenMpi4;
        scene.build(mpi, "steady.c", "-g");
        let mut job = scene.start_job(&format!("{} -o out --force -- {} ./app", scene.rtrace_run(), mpi.launcher(4)));
        let launcher = format!("$(pgrep -P {} mpirun)", job.pid());
        // Inside a call that has a return probe, gdb's backtrace ends at the probe.
        let gdb = "gdb -batch -nx -iex 'set debuginfod enabled off' -ex 'tbreak check' -ex continue -ex bt";
        let stack = scene.run(&format!("{gdb} -p $(pgrep -n -P {launcher})"));
        assert!(stack.stdout.contains(" main ("), "{stack:?}");
        assert_eq!(scene.run(&format!("rtrace inspect --json -p {}", job.pid())).json()["verdict"], "progressing");
        scene.run("touch stop");
        assert_eq!(job.finish().exits(0).says(" 0 lost").stdout, "ready\nall was right\n");
        assert_eq!(scene.archive().traffic().len(), 5);
    }
}

#[test]
fn wait_all_records_workers_that_outlive_their_parent() {
    for scene in Scene::tiers() {
        scene.compile("gcc", "ticks.c", "-O1").run("rm -f stop");
        let command = "sh -c '(sleep 0.3; exec ./app) & exit 7'";
        let mut job = scene.start_job(&format!("{} -o out --wait-all -f tick -- {command}", scene.rtrace_run()));
        scene.run("sleep 0.3; touch stop");
        assert_eq!(job.finish().exits(7).has_no_note().stdout, "ready\nall was right\n");
        assert!(scene.archive().calls("tick") > 0);
    }
}

#[test]
fn an_interrupt_ends_wait_all_and_leaves_the_workers_running() {
    let scene = Scene::default();
    scene.compile("gcc", "ticks.c", "-O1");
    let mut job = scene.start_job("rtrace run -v -o out --wait-all -f tick -- sh -c '(./app; touch ended) &'");
    job.await_message("the job has ended");
    kill(job.pid(), Signal::SIGTERM).unwrap();
    job.finish().exits(0).says("still running");
    scene.run("touch stop");
    wait_until("the worker ends", || scene.path("ended").exists());
    job.await_output("all was right");
}
