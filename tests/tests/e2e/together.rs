//! `rtrace merge` and `rtrace report`, divided among MPI processes.

use rtrace_tests::{ARCH, Cluster, Mpi, Scene, program};

/// Compares all files but the anchors, which have random ids, and those as `otf2-print` shows them.
#[track_caller]
pub fn are_the_same_archive(scene: &Scene, one: &str, other: &str) {
    scene.run(&format!("diff -r -x traces.otf2 {one} {other}")).exits(0);
    let anchor =
        |folder| scene.run(&format!("otf2-print -I {folder}/traces.otf2 | grep -vi identifier")).exits(0).stdout;
    assert_eq!(anchor(one), anchor(other));
}

/// `launcher` starts four processes, which must each do a part of the work on the spools in `raw`.
#[track_caller]
pub fn four_give_what_one_gives(scene: &Scene, cluster: &Cluster<'_>, launcher: &str) {
    scene.run("rm -rf one four; cp -r raw one; cp -r raw four").exits(0);
    let summary = scene.run("rtrace merge one").exits(0).stderr;
    let merged = cluster.run(&format!("{launcher} rtrace merge four")).exits(0);
    assert_eq!(merged.stderr.replace("four/", "one/"), summary);
    are_the_same_archive(scene, "one", "four");
    let divided = cluster.run(&format!("{launcher} rtrace -v report one --json")).exits(0);
    assert_eq!(divided.stderr.matches("surveyed the archive").count(), 4, "{}", divided.stderr);
    assert_eq!(divided.stdout, scene.run("rtrace report one --json").exits(0).stdout);
}

#[test]
fn four_processes_on_two_hosts_give_the_archive_and_the_report_of_one() {
    let lammps = "lmp -in /usr/share/lammps/examples/melt/in.melt -log none -screen none";
    let scene = Scene::fast();
    let cluster = Cluster::start(&scene, "");
    let record = |mpi, options: &str, command: &str| {
        let line =
            format!("rm -rf raw; {} rtrace exec -o raw --no-assemble {options} -- {command}", Cluster::mpirun(mpi));
        cluster.run(&line).exits(0);
        four_give_what_one_gives(&scene, &cluster, &Cluster::mpirun(mpi));
    };
    record(Mpi::OpenMpi4, "--sched -f \"LAMMPS_NS::*::compute*\"", lammps);
    let together = format!("{} -Wl,--wrap=MPI_Finalize", program("ends_together.c"));
    for (mpi, source) in [
        (Mpi::Mpich4, "communicators.c"),
        (if ARCH.has_intel_mpi { Mpi::Intel } else { Mpi::Mpich4 }, "wildcards.c"),
        (Mpi::OpenMpi4, "collectives.c"),
    ] {
        scene.build(mpi, source, &together);
        record(mpi, "", "./app");
    }
}

#[test]
fn an_error_in_one_process_ends_all_and_is_told_once() {
    let (scene, mpi) = (Scene::fast(), Mpi::Mpich4);
    scene.build(mpi, "ring.c", "").trace(&format!("--keep-spool {} ./app", mpi.launcher(4))).is_clean();
    let failure = |command: &str, cause: &str| {
        let outcome = scene.run(&format!("{} rtrace {command}", mpi.launcher(3))).exits(125);
        assert_eq!(outcome.stderr.matches(cause).count(), 1, "{}", outcome.stderr);
    };
    scene.run("truncate -s 30 out/traces/3.evt").exits(0);
    failure("report out", "cannot read out/traces/3.evt");
    failure("merge missing", "contains no spool");
    scene.run("seq 1000 > out/rtrace.spool").exits(0);
    failure("merge --force out", "no archive was written");
}

#[test]
fn one_process_does_the_work_where_the_others_cannot_take_part() {
    let (scene, mpi) = (Scene::fast(), Mpi::Mpich4);
    scene.build(mpi, "ring.c", "").trace_ranks(mpi, 2, "./app").is_clean();
    let (alone, launcher) = (scene.run("rtrace report out").exits(0).stdout, mpi.launcher(3));
    let without = scene.run(&format!("RTRACE_MPI_LIBRARY=libnone.so {launcher} rtrace report out")).exits(0);
    assert_eq!(without.says("one process does all the work").says("libnone.so").stdout, alone);
    // A rank's script may run rtrace for itself.
    let script = "sh -c 'if [ $PMI_RANK = 1 ]; then rtrace report out; fi; true'";
    assert_eq!(scene.run(&format!("{launcher} {script}")).exits(0).stdout, alone);
    scene
        .run(&format!("{launcher} sh -c 'exec rtrace report out --html $PMI_RANK.html' && ls 0.html 1.html 2.html"))
        .exits(0);
    assert!(!scene.run("ldd $(command -v rtrace)").exits(0).stdout.contains("mpi"));
}
