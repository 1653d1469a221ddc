//! `rtrace top`, in a terminal and without one.

use super::inspect::start;
use rtrace_tests::{Mpi, Scene, wait_until};

/// A tmux server of the test's own.
const TMUX: &str = "tmux -u -S tmux.socket -f /dev/null";

fn await_screen(scene: &Scene, texts: &[&str]) -> String {
    let mut screen = String::new();
    wait_until(&format!("the screen shows {texts:?}"), || {
        screen = scene.run(&format!("sleep 0.1; {TMUX} capture-pane -p")).stdout;
        texts.iter().all(|text| screen.contains(text))
    });
    println!("{screen}");
    screen
}

#[test]
fn a_terminal_shows_the_slowest_rank_first_and_its_stack_on_a_key() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let job = start(scene.build(mpi, "hangs.c", "-g -O2"), mpi, 4, "loop");
    let _server = scene.start(&format!("exec {TMUX} -D"));
    wait_until("tmux listens", || scene.path("tmux.socket").exists());
    let command = format!("echo before; rtrace top -p {}; echo status $?; read line", job.0.pid());
    scene.run(&format!("{TMUX} new-session -d -x 100 -y 24 '{command}'")).exits(0);

    let screen = await_screen(&scene, &["4 ranks on 1 host", "Hot functions", "iterate"]);
    let first: Vec<_> = screen.lines().nth(2).unwrap().split_whitespace().collect();
    assert_eq!((first[1], first[3], first[first.len() - 1]), ("3", "100%", "iterate"));
    scene.run(&format!("{TMUX} send-keys Enter"));
    await_screen(&scene, &["Stacks of rank 3", "iterate (hangs.c:"]);
    scene.run(&format!("{TMUX} send-keys Down"));
    await_screen(&scene, &["MPI_Barrier", "main (hangs.c:"]);
    scene.run(&format!(
        "{TMUX} resize-window -x 20 -y 3; sleep 0.2; {TMUX} resize-window -x 100 -y 24; {TMUX} send-keys q"
    ));
    assert!(!await_screen(&scene, &["before", "status 0"]).contains("ranks"));
}

#[test]
fn without_a_terminal_it_prints_lines_and_writes_no_file() {
    let scene = Scene::default();
    for mpi in Mpi::DEBIAN {
        let job = start(scene.build(mpi, "hangs.c", "-g -O2"), mpi, 2, "ping-pong");
        let files = scene.run("find . $TMPDIR").stdout;
        let text = scene.run(&format!("rtrace top --duration 2s -p {}", job.0.pid())).exits(0).stdout;
        println!("{text}");
        assert!(text.starts_with("2 ranks on 1 host") && !text.contains('\x1b'));
        let rates =
            text.lines().filter(|line| line.contains("MPI_Recv")).filter_map(|row| row.split_whitespace().nth(5));
        assert!(rates.filter_map(|rate| rate.replace([',', '>'], "").parse::<u64>().ok()).any(|rate| rate > 0));
        assert_eq!(scene.run("find . $TMPDIR").stdout, files);
    }
}

#[test]
fn short_calls_from_one_place_are_no_wait() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    // One rank alone never waits for another that has no processor.
    let job = start(scene.build(mpi, "hangs.c", "-g -O2"), mpi, 1, "reduces");
    let text = scene.run(&format!("rtrace top --duration 2s -p {}", job.0.pid())).exits(0).stdout;
    let share = |name: &str| {
        text.split_once(name).and_then(|(before, _)| before.rsplit(' ').next()?.parse::<u32>().ok()).unwrap()
    };
    assert!(share("% MPI") > share("% waiting"), "{text}");
}
