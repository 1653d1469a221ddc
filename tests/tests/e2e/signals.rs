//! Signals and job control act as they do without rtrace.

use nix::{
    pty::openpty,
    sys::signal::{Signal, kill, killpg},
};
use rtrace_tests::{Mpi, Scene, program, wait_until};
use std::{
    fs::File,
    io::{Read, Write},
    sync::{Arc, Mutex},
};

fn with_counter() -> Scene {
    let scene = Scene::default();
    scene.run(&format!("gcc {} -o counter", program("counts_signals.c"))).exits(0);
    scene
}

#[test]
fn a_signal_arrives_once_whether_it_is_for_rtrace_or_for_the_group() {
    let scene = with_counter();
    let mut job = scene.start("exec rtrace run -o out ./counter");
    kill(job.await_output("ready").pid(), Signal::SIGTERM).unwrap();
    killpg(job.await_output("got 15").pid(), Signal::SIGINT).unwrap();
    killpg(job.await_output("got 2").pid(), Signal::SIGURG).unwrap();
    scene.run(&format!("kill -35 {}", job.await_output("got 23").pid())).exits(0);
    kill(job.await_output("got 35").pid(), Signal::SIGUSR2).unwrap();
    assert_eq!(job.finish().is_clean().stdout, "ready\ngot 15\ngot 2\ngot 23\ngot 35\ngot 12\n");
}

#[test]
fn an_ignored_signal_interrupts_nothing() {
    let scene = Scene::default();
    scene.run(&format!("gcc {} -o waits", program("waits.c"))).exits(0);
    assert_eq!(scene.trace("./waits").is_clean().stdout, "timeout\ntimeout\n");
}

#[test]
fn children_that_end_interrupt_no_thread_of_their_parent() {
    let scene = Scene::default();
    let job = scene.compile("gcc", "children.c", "").start_job("rtrace run -o out ./app");
    std::thread::sleep(std::time::Duration::from_secs(2));
    scene.stop_job(job);
    let job = scene.start_job("./app");
    (0..6).for_each(|_| _ = scene.attach(&job, "--duration 10ms").exits(0));
    scene.stop_job(job);
}

#[test]
fn rtrace_resumes_when_only_the_job_is_continued() {
    let scene = Scene::default();
    let wake = "until grep -q \") T\" /proc/$PPID/stat; do sleep 0.05; done; kill -CONT $$";
    assert_eq!(scene.trace(&format!("sh -c '({wake}) & kill -STOP $$; wait; echo on'")).is_clean().stdout, "on\n");
}

#[test]
fn the_helper_is_not_named_rtrace() {
    let show = "cd /proc/$(awk \"/TracerPid/ {print \\$2}\" /proc/$$/status); cat comm; tr -d \"\\0\" < cmdline";
    assert_eq!(Scene::default().trace(&format!("sh -c '{show}'")).is_clean().stdout, "rt-helper\nrt-helper");
}

#[test]
fn a_job_that_dies_of_a_signal_gives_128_plus_its_number() {
    let scene = Scene::default();
    let mut job = scene.start("exec rtrace run -o out sh -c 'echo ready; exec sleep 600'");
    kill(job.await_output("ready").pid(), Signal::SIGTERM).unwrap();
    job.finish().exits(143);
    assert_eq!(scene.archive().all("PROGRAM_END").map(|end| end.attribute("Signal")).collect::<Vec<_>>(), [Some(15)]);
}

#[test]
fn an_interrupted_mpi_job_leaves_a_whole_archive() {
    let scene = Scene::default();
    for mpi in Mpi::all() {
        scene.build(mpi, "ends_badly.c", "");
        let mut job = scene.start(&format!("exec rtrace run -o out --force {} ./app hang", mpi.launcher(2)));
        killpg(job.await_output("ready").pid(), Signal::SIGINT).unwrap();
        job.finish().says("no record, since the other side is unknown");
        let archive = scene.archive();
        assert_eq!(archive.regions(1), ["MPI_Init", "MPI_Sendrecv_replace", "MPI_Barrier", "MPI_Recv"]);
        assert_eq!(archive.traffic(), [((0, 1), (1, 4)), ((1, 0), (1, 4))].into());
    }
}

#[test]
fn ctrl_z_fg_and_ctrl_c_work_in_a_shell() {
    let scene = with_counter();
    let terminal = openpty(None, None).unwrap();
    let stream = || terminal.slave.try_clone().unwrap();
    let mut shell = scene.command("exec setsid --ctty --wait bash --norc --noediting -i");
    let mut shell = shell.env("HISTFILE", "").stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
    let (mut keys, screen) = (File::from(terminal.master), Arc::new(Mutex::new(String::new())));
    let (mut display, shown) = (keys.try_clone().unwrap(), screen.clone());
    std::thread::spawn(move || {
        let mut bytes = [0; 256];
        while let Ok(count @ 1..) = display.read(&mut bytes) {
            *shown.lock().unwrap() += &String::from_utf8_lossy(&bytes[..count]);
        }
    });
    let mut press = |typed: &str, answer: &str| {
        screen.lock().unwrap().clear();
        keys.write_all(typed.as_bytes()).unwrap();
        wait_until(&format!("the terminal shows {answer:?}"), || screen.lock().unwrap().contains(answer));
        screen.lock().unwrap().clone()
    };
    press(
        "rtrace run -o out sh -c 'echo $$ > pid; read line; echo \"<$line>\"; exec ./counter'\nhello\n",
        "<hello>\r\nready",
    );
    press("\x1a", "Stopped");
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", scene.read("pid").trim())).unwrap().to_lowercase();
    assert!(state().contains(") t "), "{}", state());
    press("fg\n", "./counter");
    wait_until("the job goes on", || state().contains(") s "));
    press("\x03", "got 2");
    scene.run("kill -USR2 $(cat pid)");
    wait_until("the archive is written", || screen.lock().unwrap().contains("archive: out/traces.otf2"));
    assert_eq!(screen.lock().unwrap().matches("got 2").count(), 1);
    press("echo status=$?; exit\n", "status=0");
    assert!(shell.wait().unwrap().success());
}
