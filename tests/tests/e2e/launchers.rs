//! A launcher's command line keeps its meaning, and each launcher's jobs are told apart.

use crate::hosts::is_ring;
use rtrace_tests::{ARCH, Cluster, Mpi, Scene, program};

#[test]
fn srun_starts_the_same_job_with_any_options() {
    let (scene, mpi) = (Scene::default(), Mpi::Mpich4);
    let cluster = Cluster::start(&scene, "slurm");
    let script =
        "import os, sys; print(sys.argv, os.getcwd(), os.environ['SLURM_JOB_NAME'], os.environ.get('LD_AUDIT'))";
    std::fs::write(scene.path("s.py"), script).unwrap();
    scene.run("mkdir dir; cp s.py dir; printf '#!/bin/sh\\necho $0 $*\\n' > script; chmod +x s.py script").exits(0);
    scene.run("echo '0 /usr/bin/python3 ./s.py first' > programs").exits(0);
    for rest in [
        "--whole /usr/bin/python3 ./s.py",
        "--exclus /usr/bin/python3 ./s.py",
        "-D dir /usr/bin/python3 ./s.py",
        "--export=NONE /usr/bin/python3 ./s.py",
        "--bcast=$PWD/copy -w a echo -n copied",
        "--multi-prog programs",
        "./script -n 2",
    ] {
        let line = format!("srun -n 1 {rest}");
        let plain = cluster.run(&format!("{line} && rm -f copy")).exits(0).stdout;
        let traced = cluster.run(&format!("rtrace run -o out --force -- {line}")).is_clean();
        assert!(!plain.is_empty() && traced.stdout == plain, "{line}: {plain} became {}", traced.stdout);
        scene.run("test ! -e copy || cmp copy /bin/echo").exits(0);
        assert_eq!(scene.archive().processes().len(), 1);
    }

    // A static program starts without the dynamic loader.
    scene.compile("gcc", "ids.c", "-static");
    let plain = cluster.run("srun -n 1 --whole ./app").exits(0).stdout;
    assert_eq!(cluster.run("rtrace run -o out --force -- srun -n 1 --whole ./app").is_clean().stdout, plain);

    cluster.build_ring(mpi);
    cluster.run(&format!("rtrace run -o out --force -- {} --exclus ./app", Cluster::srun(mpi))).is_clean();
    is_ring(&scene);
}

#[test]
fn two_jobs_of_intels_launcher_stay_apart() {
    if !ARCH.has_intel_mpi {
        return println!("not run: Intel has no MPI for {}", ARCH.name);
    }
    let (scene, mpi) = (Scene::default(), Mpi::Intel);
    scene.build(mpi, "ring.c", "");
    for options in ["", "-genvnone -genv I_MPI_FABRICS shm"] {
        let job = format!("{} {options} rtrace exec --no-assemble -o raw -- ./app", mpi.launcher(2));
        scene.run(&format!("rm -rf raw; {job}")).exits(0);
        let spools = scene.run("cksum raw/*").exits(0).stdout;
        scene.run(&job).says("pass --force");
        assert_eq!(scene.run("cksum raw/*").stdout, spools);
    }
}

#[test]
fn other_launchers_get_their_command_lines_as_they_were() {
    for (launcher, options) in [("aprun", "-n 2"), ("jsrun", "-n2 -a1"), ("ibrun", "-np 2"), ("flux", "run -n2")] {
        let scene = Scene::default();
        scene.compile("gcc", "solver.c", "-O0");
        scene.run(&format!("touch palstat; install {} {launcher}", program("launcher.sh"))).exits(0);
        let job = format!("{options} -- ./app");
        scene.trace(&format!("-f solve_all ./{launcher} {job}")).is_clean();
        assert_eq!((scene.read("launched").trim(), scene.archive().calls("solve_all")), (&*job, 2));

        let exec = format!("./{launcher} {options} -- rtrace exec -o raw --no-assemble ./app");
        scene.run(&format!("{exec}; {exec}")).says("pass --force");
    }
}
