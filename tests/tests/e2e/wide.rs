//! Shared copies: many processes that run one file share the probes in a copy of it.

use rtrace_tests::{ARCH, Mpi, Scene, annotations, program};

const MOUNTS: &str = "grep -c /app /proc/self/mountinfo";

/// The command of an MPICH rank. rtrace makes the copy once four ranks run the program, and the other ranks wait for
/// that. Each rank writes down which file system its program is on.
fn rank() -> String {
    let wait = format!("until [ $PMI_RANK -lt 4 ] || {MOUNTS} > /dev/null; do sleep 0.05; done");
    format!("sh -c '{wait}; echo $PMI_RANK:$(findmnt -no SOURCE -T app) >> seen; ./app'")
}

#[test]
fn later_ranks_share_a_copy_of_the_program_and_the_job_can_replace_it_afterwards() {
    let (scene, mpi) = (Scene::uprobes(), Mpi::Mpich4);
    scene.build(mpi, "phases.c", &format!("-O2 -g -I {}", annotations()));
    let job = format!("{} {}", mpi.launcher(10), rank());
    std::fs::write(scene.path("job"), format!("{job}\n{MOUNTS}; cp app new; mv new app\n{job}")).unwrap();
    assert!(scene.trace("-f '*@app' sh -x job").is_clean().stdout.contains("0\n"));
    assert!(scene.read("seen").contains("7:rtrace"));
    let archive = scene.archive();
    assert!(
        archive
            .outline(1)
            .starts_with("main[MPI_Init reduce_twice[MPI_Allreduce MPI_Allreduce] MPI_Bcast tail[MPI_Barrier]")
    );
    (2..20).filter(|&rank| rank != 10).for_each(|rank| assert_eq!(archive.outline(rank), archive.outline(1)));
    assert!(
        archive
            .all("ENTER")
            .filter(|call| call.name("Region") == "MPI_Bcast")
            .all(|call| call.text.contains("phases.c:15"))
    );
}

#[test]
fn a_copy_is_unmounted_even_if_it_is_busy_when_its_last_user_ends() {
    let scene = Scene::uprobes();
    scene.compile("gcc", "ticks.c", "");
    scene.trace(&format!("-f 'tick@app' /usr/bin/python3 {}", program("busy_copy.py"))).exits(0);
}

#[test]
fn a_statically_linked_mpi_is_shared_too() {
    let scene = Scene::default();
    let libraries = "-l:libmpich.a -l:libucp.so.0 -l:libucs.so.0 -l:libhwloc.so.15 -lm -pthread";
    scene
        .run(&format!("gcc -w -I/usr/include/{}/mpich {} {libraries} -o app", ARCH.folder, program("ring.c")))
        .exits(0);
    scene.trace_ranks(Mpi::Mpich4, 8, &rank()).is_clean();
    assert!(scene.read("seen").contains("7:rtrace"));
    assert_eq!(scene.archive().calls("MPI_Waitall"), 8);
}

#[test]
fn an_outsider_that_runs_the_same_program_has_no_probe_in_it() {
    let scene = Scene::default();
    scene.compile("gcc", "ticks.c", "");
    let job = scene
        .start_job("rtrace run -o out -f tick sh -c 'for n in 1 2 3 4 5; do ./app > $n & done; sleep 1; ./app; wait'");
    let outsider = scene.start("exec ./app");
    outsider.await_output("ready");
    assert!(!scene.read(&format!("/proc/{}/maps", outsider.pid())).contains("uprobes"));
    scene.stop_job(job);
    scene.stop_job(outsider);
    assert!(scene.archive().calls("tick") >= 6);
}
