//! `rtrace inspect` on jobs that were started without rtrace.

use super::fast::{AS_NOBODY, unprivileged_scene};
use nix::sys::signal::{Signal, kill};
use rtrace_tests::{Mpi, Running, Scene, program, python_with_wheels};
use serde_json::{Value, json};

/// A job that never ends by itself. Dropping it has the launcher end the ranks, which are in process groups of their own.
pub struct Endless(pub Running);

impl Drop for Endless {
    fn drop(&mut self) {
        _ = kill(self.0.pid(), Signal::SIGTERM);
        self.0.finish();
    }
}

pub fn start(scene: &Scene, mpi: Mpi, ranks: usize, case: &str) -> Endless {
    Endless(scene.start_job(&format!("{} ./app {case}", mpi.launcher(ranks))))
}

fn inspect(scene: &Scene, job: &Endless) -> Value {
    scene.run(&format!("rtrace inspect --json -p {}", job.0.pid())).json()
}

/// Passes `check` the diagnosis of one case of `hangs.c`, with each of Debian's libraries.
fn diagnose(case: &str, check: impl Fn(&Value)) {
    let scene = Scene::default();
    for mpi in Mpi::DEBIAN {
        println!("with {mpi:?}");
        check(&inspect(&scene, &start(scene.build(mpi, "hangs.c", "-g -O2"), mpi, 4, case)));
    }
}

#[track_caller]
fn concludes(diagnosis: &Value, verdict: &str, culprits: &[u32], text: &str) {
    println!("{diagnosis}");
    assert_eq!((&diagnosis["verdict"], &diagnosis["culprits"]), (&json!(verdict), &json!(culprits)));
    assert!(diagnosis["explanation"].as_str().unwrap().contains(text));
}

/// What a rank waits for: the call, the kind, the peer, the tag and the communicator of each wait.
fn waits(diagnosis: &Value, rank: u32) -> Value {
    let own = diagnosis["waits"].as_array().unwrap().iter().filter(|wait| wait["rank"] == rank);
    own.map(|wait| json!(["call", "kind", "peer", "tag", "communicator"].map(|key| &wait[key]))).collect()
}

fn line_of(file: &str, text: &str) -> usize {
    let source = std::fs::read_to_string(program(file).trim_matches('\'')).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}

#[test]
fn mismatched_tags_in_waitall() {
    for (case, comm) in [("tags", "MPI_COMM_WORLD"), ("split", "reversed")] {
        diagnose(case, |diagnosis| {
            concludes(diagnosis, "deadlock", &[1, 2], "ranks 1-2 wait for each other in MPI_Waitall");
            assert_eq!(waits(diagnosis, 1), json!([["MPI_Waitall", "receive", 2, 6, comm]]));
            assert_eq!(diagnosis["hints"][0], "rank 1 waits for the tag 6, but rank 2 has sent it the tag 5");
            assert_eq!(diagnosis["collectives"][0]["missing"], json!([1, 2]));
        });
    }
}

#[test]
fn a_cycle_of_blocking_sends() {
    diagnose("sends", |diagnosis| {
        concludes(diagnosis, "deadlock", &[0, 1, 2], "ranks 0-2 wait for each other in MPI_Send");
        assert_eq!(waits(diagnosis, 2), json!([["MPI_Send", "send", 0, 4, "MPI_COMM_WORLD"]]));
    });
}

#[test]
fn a_rank_that_skips_a_collective() {
    diagnose("skips", |it| {
        concludes(it, "deadlock", &[2], "rank 2 waits in MPI_Finalize for ranks that are in MPI_Allreduce")
    });
}

#[test]
fn different_collectives() {
    diagnose("differs", |diagnosis| {
        concludes(diagnosis, "deadlock", &[3], "rank 3 waits in MPI_Allreduce for ranks that are in MPI_Barrier");
        assert!(diagnosis["hints"][0].as_str().unwrap().starts_with("the collectives on MPI_COMM_WORLD do not match"));
    });
}

#[test]
fn a_rank_in_an_endless_loop() {
    let line = line_of("hangs.c", "for (;;) sink++");
    diagnose("loop", |it| concludes(it, "waiting", &[3], &format!("rank 3 is computing in iterate (hangs.c:{line})")));
}

#[test]
fn a_rank_blocked_on_a_pipe() {
    diagnose("pipe", |it| concludes(it, "waiting", &[1], "rank 1 is blocked reading a pipe in read_input"));
}

#[test]
fn a_wait_with_a_time_limit_is_a_sleep() {
    diagnose("timed", |it| concludes(it, "waiting", &[1], "rank 1 is sleeping in wait_a_while"));
}

#[test]
fn a_wildcard_receive_that_nobody_serves() {
    diagnose("wildcard", |diagnosis| {
        concludes(diagnosis, "deadlock", &[2], "rank 2 waits in MPI_Recv");
        assert_eq!(waits(diagnosis, 2), json!([["MPI_Recv", "receive", "any", "any", "MPI_COMM_WORLD"]]));
    });
}

#[test]
fn polling_loops() {
    diagnose("polls", |diagnosis| {
        concludes(diagnosis, "deadlock", &[0, 1], "a polling loop may yet give up");
        assert_eq!(waits(diagnosis, 0), json!([["MPI_Test", "receive", 1, 8, "MPI_COMM_WORLD"]]));
        assert_eq!(waits(diagnosis, 1), json!([["MPI_Iprobe", "receive", 0, 9, "MPI_COMM_WORLD"]]));
    });
}

#[test]
fn a_pending_receive_that_is_not_waited_for_makes_no_cycle() {
    diagnose("other", |it| concludes(it, "waiting", &[3], "rank 3 is computing"));
}

#[test]
fn a_mpi4py_program() {
    let scene = Scene::default();
    // The wheel looks for MPICH under the name that it has outside Debian.
    scene.run("ln -s /usr/lib/*/libmpich.so.12 libmpi.so.12").exits(0);
    for (mpi, abi) in Mpi::DEBIAN.into_iter().zip(["openmpi", "mpich"]) {
        let python = format!("env LD_LIBRARY_PATH=$PWD MPI4PY_MPIABI={abi} {}", python_with_wheels());
        let job = Endless(scene.start_job(&format!("{} {python} {}", mpi.launcher(3), program("hangs.py"))));
        let diagnosis = inspect(&scene, &job);
        concludes(&diagnosis, "deadlock", &[0, 1], "ranks 0-1 wait for each other");
        assert_eq!(waits(&diagnosis, 0), json!([["MPI_Mprobe", "receive", 1, 7, "MPI_COMM_WORLD"]]));
        let text = scene.run(&format!("rtrace inspect -p {}", job.0.pid())).exits(0).stdout;
        assert!(
            text.contains(&format!("swap_results (hangs.py:{})", line_of("hangs.py", "the waiting line"))),
            "{text}"
        );
    }
}

#[test]
fn a_healthy_job_is_never_called_deadlocked() {
    let scene = Scene::default();
    for (mpi, case) in Mpi::all().flat_map(|mpi| [(mpi, "slow"), (mpi, "ping-pong")]) {
        let job = start(scene.build(mpi, "hangs.c", "-g -O2"), mpi, 4, case);
        for diagnosis in [inspect(&scene, &job), inspect(&scene, &job)] {
            assert!(
                diagnosis["verdict"] == "progressing" || case == "slow" && diagnosis["verdict"] == "waiting",
                "{diagnosis}"
            );
        }
    }
}

#[test]
fn a_user_without_privilege_gets_the_answer_with_or_without_perf_events() {
    let (scene, mpi) = (unprivileged_scene(), Mpi::OpenMpi4);
    scene.build(mpi, "hangs.c", "-g -O2").run(&format!("cc {} -o forbids_perf", program("forbids_perf.c"))).exits(0);
    let job = Endless(scene.start_job(&format!("{AS_NOBODY} {} ./app tags", mpi.launcher(4))));
    for prefix in ["", "./forbids_perf"] {
        let diagnosis = scene.run(&format!("{prefix} {AS_NOBODY} ./rtrace inspect --json -p {}", job.0.pid())).json();
        concludes(&diagnosis, "deadlock", &[1, 2], "MPI_Waitall");
    }
    let others = scene.start_job("sh -c 'echo ready; sleep 100'");
    scene.run(&format!("{AS_NOBODY} ./rtrace inspect -p {}", others.pid())).exits(125).says("it must be your own");
    scene.run("rtrace inspect -p 4194303").exits(125).says("there is no process 4194303");
}

#[test]
fn the_answer_for_128_ranks_fits_one_screen() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    // Ranks that spin at a lower priority leave some time to other tests.
    let job = Endless(
        scene.build(mpi, "hangs.c", "-g -O2").start_job(&format!("nice -n 5 {} ./app tags", mpi.launcher(128))),
    );
    let text = scene.run(&format!("rtrace inspect -p {}", job.0.pid())).exits(0).stdout;
    println!("{text}");
    assert!(text.lines().count() <= 24 && text.lines().all(|line| line.len() <= 132));
    assert!(text.contains("Deadlock: ranks 1-2 wait for each other in MPI_Waitall; 126 more ranks"));
    assert!(text.find("exchange_halos (hangs.c:").unwrap() < text.find("0,3-127").unwrap());
}
