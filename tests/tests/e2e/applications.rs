//! Real programs, against Open MPI's own count of their messages, and read by other people's readers.

use rtrace_tests::{ARCH, Archive, Mpi, Scene, program};
use std::collections::BTreeMap;

const MONITOR: &str = "--mca pml ob1,monitoring --mca pml_monitoring_enable 2 --mca pml_monitoring_enable_output 3 \
    --mca pml_monitoring_filename monitor";

#[track_caller]
fn matches_the_monitor(scene: &Scene, command: &str) -> Archive {
    scene.trace_ranks(Mpi::OpenMpi4, 2, &format!("{MONITOR} {command}")).is_clean();
    let counts = scene.read("monitor.0.prof") + &scene.read("monitor.1.prof");
    let numbers = |line: &str| line.split_whitespace().filter_map(|word| word.parse().ok()).collect::<Vec<u64>>();
    let pairs = counts.lines().filter(|line| line.starts_with("E\t")).map(numbers);
    let monitored: BTreeMap<_, _> = pairs.map(|line| ((line[0], line[1]), (line[3], line[2]))).collect();
    let archive = scene.archive();
    assert!(!monitored.is_empty());
    assert_eq!(archive.traffic(), monitored);
    archive
}

#[test]
fn lammps() {
    for scene in Scene::both() {
        let archive = matches_the_monitor(&scene, "lmp -in /usr/share/lammps/examples/melt/in.melt -log none");
        let read = scene.run(&format!("/usr/bin/python3 {} out/traces.otf2", program("read_archive.py"))).exits(0);
        assert_eq!(read.stdout.trim(), (archive.events.len() + archive.samples.len()).to_string());
    }
}

#[test]
fn hpcc() {
    for scene in Scene::both() {
        scene
        .run("sed -E 's/^1000( +Ns)/200\\1/; s/^2( +Ps)/1\\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt")
        .exits(0);
        matches_the_monitor(&scene, "hpcc");
        assert!(scene.read("hpccoutf.txt").contains("Success=1"));
    }
}

#[test]
fn scalapack() {
    let (tests, inputs) = (
        format!("/usr/lib/{}/scalapack/openmpi-tests", ARCH.folder),
        [("xdlu", "LU.dat"), ("xdqr", "QR.dat"), ("xdinv", "INV.dat")],
    );
    for (scene, (test, input)) in inputs.into_iter().flat_map(|input| Scene::both().map(move |scene| (scene, input))) {
        // The grids in the inputs need four ranks.
        let grids = "s/^[0-9 ]+(\\s+values of P)/1 2 1 2 \\1/; s/^[0-9 ]+(\\s+values of Q)/2 1 2 1 \\1/";
        scene.run(&format!("sed -E '{grids}' {tests}/{input} > {input}")).exits(0);
        matches_the_monitor(&scene, &format!("{tests}/{test}"));
    }
}

#[test]
fn lammps_shows_its_force_computations_around_and_between_the_calls() {
    for scene in Scene::both() {
        let job = format!("{} lmp -in /usr/share/lammps/examples/melt/in.melt -log none", Mpi::OpenMpi4.launcher(2));
        scene.trace(&format!("-f 'LAMMPS_NS::*::compute*' -- {job}")).is_clean();
        let archive = scene.archive();
        // One for each of the 250 steps, and one to set up.
        assert_eq!(archive.calls("LAMMPS_NS::PairLJCut::compute(int, int)"), 2 * 251);
        let reductions = archive.spans("MPI_Allreduce");
        assert!(reductions.iter().any(|call| call.around.last() == Some(&"LAMMPS_NS::ComputeTemp::compute_scalar()")));
        assert!(archive.spans("LAMMPS_NS").iter().all(|span| !span.is_marked("EndUnseen")));
    }
}
