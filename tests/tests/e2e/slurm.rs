//! Debian's Slurm, on two hosts.

use crate::{hosts::is_ring, together::four_give_what_one_gives};
use rtrace_tests::{Cluster, Mpi, Scene, program, wait_until};

const RUNNING: &str = "$(squeue --noheader --states=running --format=%A)";

#[test]
fn srun_starts_exec_and_run_starts_srun() {
    let scene = Scene::default();
    let cluster = Cluster::start(&scene, "slurm");
    for (mpi, options) in Mpi::DEBIAN.into_iter().zip(["", "--fast"]) {
        let srun = Cluster::srun(mpi);
        cluster.build_ring(mpi);
        for line in [
            format!("{srun} rtrace exec -o out --force {options} -- ./app"),
            format!("rtrace run -o out --force -- {srun} -J test ./app"),
        ] {
            cluster.run(&line).is_clean().says("4 ranks on 2 hosts");
            is_ring(&scene);
        }
        cluster.run(&format!("rm -rf raw; {srun} rtrace exec -o raw --no-assemble -- ./app")).exits(0);
        four_give_what_one_gives(&scene, &cluster, &srun);
    }
    cluster.run("rtrace run -o out --force -- srun --multi-prog missing.conf").exits(1).says("no rank was traced");
    is_ring(&scene);
    let hidden = cluster.run("rtrace run -o out --force -- sh -c \"srun true; true\"").exits(0);
    hidden.says("the ranks that srun started are not traced").says("rtrace exec -o DIR");
}

#[test]
fn a_cancelled_job_gives_an_archive() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let cluster = Cluster::start(scene.build(mpi, "steady.c", ""), "slurm");
    let step = format!("{} rtrace exec -o out --force -- ./app", Cluster::srun(mpi));
    for start in [step.clone(), format!("sbatch -N 2 -n 4 -o log --wrap \"{step}\"; tail -F log")] {
        scene.run("rm -rf out");
        let job = cluster.spawn(&start);
        job.await_output("ready");
        cluster.run(&format!("sleep 1; scancel {RUNNING}")).exits(0);
        wait_until("there is an archive", || scene.path("out/traces.otf2").exists());
        assert_eq!(scene.archive().traffic().len(), 5);
    }
}

#[test]
fn attach_covers_all_hosts_of_a_job() {
    let scene = Scene::default();
    let cluster = Cluster::start(&scene, "slurm");
    for mpi in Mpi::DEBIAN {
        scene.build(mpi, "deadlock.c", "-g");
        let job = cluster.spawn(&format!("{} -m cyclic ./app recv", Cluster::srun(mpi)));
        job.await_output("ready");
        let table = cluster.run(&format!("rtrace attach -o out --force --duration 100ms --job {RUNNING}")).exits(0);
        table
            .says("4 ranks on 2 hosts")
            .says("MPI Rank 0  MPI_Recv from 1 tag 40")
            .says("MPI Rank 3  MPI_Recv from 2 tag 43");
        assert_eq!(scene.archive().calls("MPI_Recv"), 4);
        cluster.run(&format!("scancel {RUNNING}")).exits(0);
    }
    scene.build(Mpi::OpenMpi4, "steady.c", "");
    let mut job = cluster.spawn(&format!("{} ./app", Cluster::srun(Mpi::OpenMpi4)));
    job.await_output("ready");
    scene.run(&format!("cc -shared -fPIC {} -o date.so", program("wrong_date.c"))).exits(0);
    let rtrace = "env LD_PRELOAD=$PWD/date.so rtrace";
    let mut attached = cluster.spawn(&format!("echo $$ > pid; exec {rtrace} attach -o out --force --job {RUNNING}"));
    attached.await_message("attached");
    cluster.run("sleep 3; kill -INT $(cat pid)").exits(0);
    attached.finish().exits(0).says("4 ranks on 2 hosts");
    // The hosts begin and end at different times.
    let archive = scene.archive();
    crate::attach::is_steady_within(&archive, archive.calls("MPI_Irecv") / 4 / 2);
    scene.run("touch stop");
    assert_eq!(job.finish().exits(0).stdout, "ready\nall was right\n");
    cluster.run("rtrace attach --job 999").exits(125).says("Slurm has no one job 999");
}

#[test]
fn inspect_and_top_cover_all_hosts_of_a_job() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let cluster = Cluster::start(scene.build(mpi, "hangs.c", "-g -O2"), "slurm");
    let job = cluster.spawn(&format!("{} ./app tags", Cluster::srun(mpi)));
    job.await_output("ready");
    let text = cluster.run(&format!("rtrace inspect --job {RUNNING}")).exits(0).stdout;
    assert!(text.contains("Deadlock: ranks 1-2 wait") && text.contains("rank 2 has sent it the tag 5"), "{text}");
    let text = cluster.run(&format!("rtrace top --duration 4s --job {RUNNING}")).exits(0).stdout;
    assert!(text.contains("4 ranks on 2 hosts"), "{text}");
    cluster.run(&format!("scancel {RUNNING}")).exits(0);
}
