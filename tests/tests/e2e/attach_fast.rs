//! `rtrace attach --fast`, which loads the preloaded library into a running job.

use crate::attach::code_checksum;
use nix::sys::signal::{Signal, kill};
use rtrace_tests::{Mpi, Rng, Running, Scene};
use std::time::Duration;

const FLAGS: &str = "-g -O2 -march=native";

fn start(scene: &Scene, mpi: Mpi, arguments: &str) -> Running {
    scene.build(mpi, "nonstop.c", FLAGS).start_job(&format!("{} ./app {arguments}", mpi.launcher(2)))
}

/// Asserts that the archive shows what `nonstop.c` does, with no step missing.
#[track_caller]
fn is_whole(scene: &Scene) {
    let archive = scene.archive();
    for rank in [0, 1] {
        let receives: Vec<_> = archive.all("MPI_RECV").filter(|event| event.location == rank).collect();
        assert!(receives.len() > 10, "{}", receives.len());
        for pair in receives.windows(2) {
            assert_eq!((pair[1].name("Communicator"), pair[1].number("Sender")), ("copy", 1 - rank));
            assert_eq!(pair[1].number("Length"), pair[0].number("Length") % 20 + 4);
        }
        let steps: Vec<_> = archive.regions(rank).into_iter().filter(|&name| name != "MPI_Allreduce").collect();
        assert!(steps.windows(2).all(|pair| pair[0] != pair[1]), "rank {rank}");
    }
    let sites = scene.run("otf2-print -G out/traces.otf2").exits(0).stdout;
    assert!(sites.contains("nonstop.c") && !sites.contains("librtrace"));
}

#[test]
fn calls_and_hot_functions_move_into_the_job_and_out_again() {
    let scene = Scene::default();
    for mpi in Mpi::all().filter(|mpi| !matches!(mpi, Mpi::Mpich3 | Mpi::Mpich5 | Mpi::Standard)) {
        let job = start(&scene, mpi, "");
        let original = scene.run(&code_checksum(&job)).stdout;
        for _ in 0..2 {
            let outcome = scene.attach(&job, "-v --fast --duration 600ms -f t_compute").exits(0).says(" 0 lost");
            let stderr = outcome.says("has loaded the library").stderr;
            assert!(!stderr.contains("keeps"), "{stderr}");
            is_whole(&scene);
            assert_eq!(scene.run(&code_checksum(&job)).stdout, original);
        }
        scene.attach(&job, "--duration 300ms -f t_compute").exits(0);
        is_whole(&scene);
        scene.stop_job(job);
    }
}

#[test]
fn patches_leave_a_job_that_forks() {
    let scene = Scene::default();
    let job =
        scene.build(Mpi::OpenMpi4, "nonstop.c", FLAGS).start_job(&format!("{} ./app fork", Mpi::OpenMpi4.launcher(1)));
    let original = scene.run(&code_checksum(&job)).stdout;
    for _ in 0..3 {
        let mut attached =
            scene.start(&format!("exec rtrace attach -v --fast -o out --force -f t_compute -p {}", job.pid()));
        attached.await_message("in app are patches");
        assert_ne!(scene.run(&code_checksum(&job)).stdout, original);
        kill(attached.pid(), Signal::SIGINT).unwrap();
        assert!(!attached.finish().exits(0).says(" 0 lost").stderr.contains("keeps its patches"));
        assert_eq!(scene.run(&code_checksum(&job)).stdout, original);
        assert!(scene.archive().calls("t_compute") > 100);
    }
    scene.stop_job(job);
}

#[test]
fn the_job_outlives_an_rtrace_that_is_killed_while_it_loads_the_library() {
    let (scene, mut rng) = (Scene::default(), Rng(3));
    for _ in 0..8 {
        let job = start(&scene, Mpi::OpenMpi4, "");
        let mut attached = scene.start(&format!("exec rtrace attach -v --fast -o out --force -p {}", job.pid()));
        attached.await_message("the recording begins");
        std::thread::sleep(Duration::from_millis(rng.below(60) as u64));
        kill(attached.pid(), Signal::SIGKILL).unwrap();
        attached.finish();
        scene.stop_job(job);
    }
}

#[test]
fn a_process_that_cannot_load_the_library_keeps_uprobes_and_is_named() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job = scene.build(mpi, "deadlock.c", "-g").start_job(&format!("{} ./app recv", mpi.launcher(2)));
    scene
        .attach(&job, "--fast --duration 0")
        .exits(0)
        .says("keeps uprobes, since it was always inside MPI")
        .says("MPI Rank 0  MPI_Recv from 1 tag 40");
    kill(job.pid(), Signal::SIGTERM).unwrap();

    let job = scene.compile("gcc", "ticks.c", "-O1 -static").start_job("./app");
    scene.attach(&job, "--fast --duration 300ms -f tick").exits(0).says("since it is not linked to glibc");
    assert!(scene.archive().calls("tick") > 0);
    scene.stop_job(job);
}
