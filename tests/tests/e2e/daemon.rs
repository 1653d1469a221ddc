//! Users without privilege, through the daemon.

use nix::sys::signal::{Signal, kill};
use rtrace_tests::{Archive, Mpi, Running, Scene, program, wait_until};
use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
};

/// The users `nobody` and `daemon`, which every Debian system has.
const USERS: [u32; 2] = [65534, 1];

pub fn as_user(user: u32, command: &str) -> String {
    format!("setpriv --reuid {user} --regid {user} --clear-groups env -C {user} HOME=. {command}")
}

/// Starts a daemon. Each user gets a folder named after their id, with a copy of rtrace in its parent.
pub fn serve(scene: &Scene, options: &str) -> Running {
    scene.run("cp $(command -v rtrace) . && install -d -o 65534 65534 && install -d -o 1 1").exits(0);
    let daemon = scene.start(&format!("exec rtrace daemon {options}"));
    daemon.await_message("listening");
    daemon
}

fn archive_of(scene: &Scene, user: u32) -> Archive {
    Archive::read(&scene.path(&format!("{user}/out/traces.otf2")))
}

pub fn await_no_helper(scene: &Scene, daemon: &Running) {
    wait_until("all is freed", || scene.run(&format!("pgrep -r RSD -P {}", daemon.pid())).code == Some(1));
}

#[test]
fn two_users_trace_their_own_jobs_at_the_same_time() {
    let (scene, mpi) = (Scene::default(), Mpi::OpenMpi4);
    let daemon = serve(scene.build(mpi, "steady.c", ""), "");
    let [launcher, attacher] = USERS;
    let mut running = scene.start_job(&as_user(attacher, &format!("{} ../app", mpi.launcher(4))));
    let mut launched = scene.start_job(&as_user(
        launcher,
        &format!("../rtrace run -o out -f check --sched --metrics cpu-time {} ../app", mpi.launcher(2)),
    ));
    scene
        .run(&as_user(attacher, &format!("../rtrace attach -o out --duration 2s -p {}", running.pid())))
        .exits(0)
        .says("4 ranks");
    scene.run("touch 1/stop 65534/stop");
    assert!(
        [&mut running, &mut launched].into_iter().all(|job| job.finish().exits(0).stdout.ends_with("all was right\n"))
    );

    let (own, other) = (archive_of(&scene, launcher), archive_of(&scene, attacher));
    super::attach::is_steady(&other);
    assert_eq!((own.processes().len(), own.calls("MPI_Init"), other.calls("check")), (2, 2, 0));
    assert!(own.calls("check") > 0 && own.calls("check") == own.calls("MPI_Allreduce"));
    assert_eq!(scene.run("find 1/out 65534/out -printf '%U\\n' | uniq").stdout, "1\n65534\n");
    await_no_helper(&scene, &daemon);
    assert!(scene.run(&as_user(launcher, "../rtrace doctor")).exits(0).stdout.contains("ok       daemon"));
}

#[test]
fn what_a_user_could_not_ptrace_or_write_is_refused() {
    let scene = Scene::default();
    let (_daemon, [user, other]) =
        (serve(scene.compile("gcc", "ticks.c", "&& cp app setuid && chmod u+s setuid"), ""), USERS);
    for (job, why) in [
        (as_user(other, "../app"), "it belongs to another user (1)"),
        ("./app".into(), "it belongs to root"),
        (as_user(user, "../setuid"), "it runs a setuid program"),
    ] {
        let job = scene.start_job(&job);
        let refusal = format!("cannot trace process {}: {why}", job.pid());
        scene
            .run(&as_user(user, &format!("../rtrace attach -o out --duration 0 -p {}", job.pid())))
            .exits(125)
            .says(&refusal);
    }
    scene.run(&as_user(user, "../rtrace run -o out ../setuid")).exits(125).says("is a setuid or setgid program");
    scene.run(&as_user(user, "../rtrace run -o ../1/out true")).exits(125).says("cannot write to ../1/out");
    assert_eq!(scene.run("find 1 65534 -mindepth 1").stdout, "");
}

#[test]
fn tracing_ends_at_a_setuid_exec_and_the_program_keeps_its_privilege() {
    let scene = Scene::default();
    let _daemon = serve(&scene, "");
    scene.run(&format!("gcc {} -o ids && cp ids helper && chmod u+s helper", program("ids.c"))).exits(0);
    let outcome =
        scene.run(&as_user(65534, "../rtrace run -o out -f main -f geteuid sh -c '../helper; ../ids'")).exits(0);
    assert_eq!(outcome.says("went on untraced, since it runs a setuid program").stdout, "65534 0\n65534 65534\n");
    assert_eq!(archive_of(&scene, 65534).calls("main"), 1);
}

#[test]
fn each_limit_is_named() {
    let scene = Scene::default();
    let daemon = serve(scene.compile("gcc", "ticks.c", ""), "--max-recordings 1 --max-probes 1 --max-buffers 1MiB");
    let trace = |user, options: &str| scene.run(&as_user(user, &format!("../rtrace run -o out --force {options}")));
    let first = scene.start_job(&as_user(1, "../rtrace run -o first ../app"));
    trace(1, "true").exits(125).says("a user may have 1 recordings at a time");
    trace(65534, "--buffer-size 2M true").exits(125).says("may have 1048576 bytes of buffers");

    // When a recorder dies, the daemon frees all its resources.
    drop(first);
    await_no_helper(&scene, &daemon);
    scene.run("touch 1/stop");
    assert_eq!(
        trace(1, "-f '*' ../app").exits(0).says("a recording may have 1 probes").stdout,
        "ready\nall was right\n"
    );
}

#[test]
fn back_to_back_runs_are_not_refused() {
    let scene = Scene::default();
    let _daemon = serve(&scene, "--max-recordings 2");
    let runs = "for run in 1 2 3 4; do ../rtrace run -o $0$run echo ran || exit; done";
    for mut each in ["a", "b"].map(|name| scene.start(&as_user(1, &format!("sh -c '{runs}' {name}")))) {
        assert_eq!(each.finish().exits(0).stdout, "ran\n".repeat(4));
    }
}

/// Runs the commands of the systemd unit, with a private `/run`.
#[test]
fn the_group_of_the_sockets_folder_survives_a_restart() {
    let (scene, unit) = (Scene::default(), include_str!("../../../packaging/rtrace.service"));
    let values = |key: &'static str| unit.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='));
    let commands: Vec<_> =
        values("ExecStartPre").chain(values("ExecStart")).map(|it| it.trim_start_matches('+')).collect();
    // systemd recreates these folders at each start.
    let reset: String = values("RuntimeDirectory").map(|name| format!("rm -rf /run/{name}; ")).collect();
    let start = format!("{reset}{}", commands.join(" && ").replace("/usr/bin/rtrace", "exec ./rtrace"));
    scene.run("cp $(command -v rtrace) . && install -d -o 65534 65534 && install -d -o 1 1").exits(0);
    let host =
        scene.start_job("unshare -m sh -c 'mount -t tmpfs -o mode=755 none /run && echo ready && sleep infinity'");
    let on_host =
        |line: &str| format!("exec env -u RTRACE_SOCKET nsenter -t {} -m --wdns=$PWD sh -c '{line}'", host.pid());
    let is_admitted = |user| scene.run(&on_host(&as_user(user, "../rtrace doctor"))).stdout.contains("ok       daemon");
    for admitted in [[true, true], [false, true]] {
        let mut daemon = scene.start(&on_host(&start));
        daemon.await_message("listening on /run/rtrace/socket");
        assert_eq!(USERS.map(is_admitted), admitted);
        scene.run(&on_host("chgrp 1 /run/rtrace && chmod 750 /run/rtrace")).exits(0);
        kill(daemon.pid(), Signal::SIGTERM).unwrap();
        daemon.finish().exits(0);
    }
}

#[test]
fn a_bad_request_is_refused_and_the_daemon_keeps_serving() {
    let scene = Scene::default();
    let daemon = serve(&scene, "");
    let send = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(\"../socket\"); \
                s.sendall(bytes.fromhex(sys.argv[1])); s.shutdown(socket.SHUT_WR); sys.stderr.buffer.write(s.recv(999))";
    for (request, why) in [
        ("ffffff7f", "a message of 2147483647 bytes is over the limit"),
        ("04000000ffffffff", "the message is malformed"),
        ("0900000001", "the message is cut short"),
        ("09000000013900000000000000", "use the same release"),
    ] {
        scene.run(&as_user(1, &format!("/usr/bin/python3 -c '{send}' {request}"))).says(why);
        await_no_helper(&scene, &daemon);
    }
    let (mut socket, mut answer) = (UnixStream::connect(scene.path("socket")).unwrap(), vec![]);
    socket.write_all(&[0; 4]).and_then(|()| socket.read_to_end(&mut answer)).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("malformed"));
    scene.run("rtrace daemon").exits(125).says("another daemon is listening");
    scene.run(&as_user(1, "../rtrace run -o out true")).is_clean();
}

#[test]
fn a_users_hot_probes_move_into_the_process() {
    let scene = Scene::default();
    let _daemon = serve(scene.compile("g++", "moving.cpp", "-O2 -w"), "");
    let outcome = scene.run(&as_user(1, "../rtrace -v run -o out -f t_tiny -f t_tail ../app threads 1"));
    outcome.is_clean().says("probes in app are patches").says("t_tiny");
    let archive = Archive::read(&scene.path("1/out/traces.otf2"));
    assert_eq!(["t_tiny", "t_tail"].map(|name| archive.calls(name)), [8000; 2]);
}

#[test]
fn the_job_outlives_the_daemon() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let scene = Scene::default();
        let daemon = serve(scene.compile("gcc", "ticks.c", ""), "");
        let mut job = scene.start_job(&as_user(1, "../rtrace run -o out -f tick ../app"));
        kill(daemon.pid(), signal).unwrap();
        wait_until("the job is free", || {
            scene.run(&format!("grep -q 'TracerPid:.0' /proc/$(pgrep -P {} app)/status", job.pid())).code == Some(0)
        });
        scene.run("touch 1/stop");
        assert_eq!(job.finish().exits(0).says("the daemon has stopped").stdout, "ready\nall was right\n");
        archive_of(&scene, 1);
    }
}

/// systemd kills all of a unit's processes as soon as its main process has exited.
#[test]
fn the_daemon_exits_only_after_its_helpers() {
    let scene = Scene::default();
    let mut daemon = serve(scene.compile("gcc", "ticks.c", ""), "");
    let mut job = scene.start_job(&as_user(1, "../rtrace run -o out -f tick ../app"));
    let helper = scene.run(&format!("pgrep -P {} rt-helper", daemon.pid())).exits(0).stdout;
    kill(daemon.pid(), Signal::SIGTERM).unwrap();
    wait_until("the daemon has exited", || {
        scene.run(&format!("grep -q 'State:.Z' /proc/{}/status", daemon.pid())).code == Some(0)
    });
    assert!(!std::path::Path::new(&format!("/proc/{}", helper.trim())).exists());
    daemon.finish().exits(0);
    scene.run("touch 1/stop");
    assert_eq!(job.finish().exits(0).stdout, "ready\nall was right\n");
}
