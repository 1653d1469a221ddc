//! `-v`, `-vv` and `RTRACE_LOG` in each of rtrace's processes, and the daemon's audit log.

use crate::daemon::{as_user, await_no_helper, serve};
use nix::sys::signal::{Signal, kill};
use regex::Regex;
use rtrace_tests::{Scene, program};
use std::{collections::BTreeSet, sync::LazyLock};

static LINE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\d{4}-\S+Z \S+ (?<role>[a-z0-9-]+)\[(?<pid>\d+)\] (?<level>[A-Z]+) (?<target>[a-z0-9_:]+): ").unwrap()
});

/// The distinct values of one part of the log lines, in order and with spaces between them.
fn all(part: &str, stderr: &str) -> String {
    let values: BTreeSet<_> = stderr.lines().filter_map(|line| Some(LINE.captures(line)?[part].to_owned())).collect();
    Vec::from_iter(values).join(" ")
}

#[track_caller]
fn has(log: &str, text: &str) {
    assert!(log.contains(text), "no {text:?} in: {log}");
}

#[test]
fn only_a_flag_or_the_variable_turns_logging_on() {
    let scene = Scene::default();
    for line in ["rtrace run", "rtrace exec", "RTRACE_LOG= rtrace run", "RTRACE_LOG=off rtrace run"] {
        let stderr = scene.run(&format!("{line} -o out --force true")).is_clean().stderr;
        assert!(stderr.starts_with("rtrace: 1 process") && stderr.lines().count() == 2, "{line}: {stderr}");
    }
    scene.run("echo 'verbose = true' > verbose.toml");
    for line in ["rtrace -v run", "rtrace run -v", "RTRACE_LOG=info rtrace run", "rtrace run --config verbose.toml"] {
        let stderr = scene.run(&format!("{line} -o out --force true")).is_clean().stderr;
        assert_eq!((&*all("role", &stderr), &*all("level", &stderr)), ("helper recorder supervisor", "INFO"), "{line}");
        assert_eq!(all("pid", &stderr).split(' ').count(), 3, "{stderr}");
    }
    assert_eq!(all("level", &scene.trace("-vv true").is_clean().stderr), "DEBUG INFO");
}

#[test]
fn a_filter_chooses_targets_and_a_bad_one_is_refused() {
    let scene = Scene::default();
    let stderr = scene.run("RTRACE_LOG=rtrace_daemon::session::job=debug rtrace run -o out true").is_clean().stderr;
    assert_eq!(all("target", &stderr), "rtrace_daemon::session::job");
    for filter in ["debgu", "rtrace=loud"] {
        let outcome = scene.run(&format!("RTRACE_LOG={filter} rtrace run echo ran")).exits(125);
        assert_eq!(outcome.says(&format!("RTRACE_LOG=\"{filter}\" is not a log filter; give a level")).stdout, "");
    }
}

#[test]
fn a_flag_after_the_program_is_the_jobs() {
    let scene = Scene::default();
    for command in ["run", "exec"] {
        let outcome = scene.run(&format!("rtrace {command} -o out --force echo -v -vv --verbose")).is_clean();
        assert_eq!((&*outcome.stdout, &*all("role", &outcome.stderr)), ("-v -vv --verbose\n", ""));
    }
    scene.trace_unchanged("-vv", "sh -c 'ls /proc/$$/fd; env | grep RTRACE_LOG'");
}

#[test]
fn ranks_under_a_launchers_hook_and_their_node_agent_log() {
    let scene = Scene::default();
    scene.run(&format!("install {} flux", program("launcher.sh"))).exits(0);
    let stderr = scene.trace("-vv ./flux run -n2 -- sleep 1").is_clean().stderr;
    assert_eq!(all("role", &stderr), "helper node-agent signal-monitor supervisor supervisor-0 supervisor-1");
    assert_eq!(stderr.matches("a rank has ended").count(), 2, "{stderr}");
    assert_eq!(all("role", &scene.trace("./flux run -n2 -- true").is_clean().stderr), "");
}

#[test]
fn logging_keeps_no_pipe_of_the_job_open() {
    let scene = Scene::default();
    let outcome = scene.trace("-vv sh -c 'readlink /proc/$(pgrep -P $PPID rt-helper)/fd/[12]'").is_clean();
    assert_eq!(outcome.stdout, "/dev/null\n/dev/null\n");

    // The first rank starts the node agent. Its `cat` ends only when the agent has closed the pipe too.
    let start_rank = |rank: u32| {
        let job = format!("sh -c 'echo ready; until [ -e stop{rank} ]; do sleep 0.05; done'");
        let variables = format!("FLUX_JOB_ID=f1 FLUX_JOB_SIZE=2 FLUX_TASK_RANK={rank}");
        let running = scene.start(&format!("{variables} rtrace -vv exec -o ranks {job} 2>&1 | cat"));
        running.await_output("\nready\n");
        running
    };
    let [mut first, mut second] = [0, 1].map(start_rank);
    scene.run("touch stop0");
    has(&first.finish().exits(0).stdout, "loaded the probes");
    scene.run("touch stop1");
    let output = second.finish().exits(0).stdout;
    has(&output, "the recording on this host has ended");
    has(&output, "archive: ranks/traces.otf2");
}

#[test]
fn a_user_of_the_daemon_gets_the_lines_of_their_own_helper_only() {
    let scene = Scene::default();
    let _daemon = serve(scene.compile("gcc", "ticks.c", ""), "");
    let mut other = scene.start_job(&as_user(65534, "../rtrace run -o out ../app"));
    let stderr = scene.run(&as_user(1, "../rtrace -vv run -o out true")).is_clean().says("loaded the probes").stderr;
    assert_eq!(all("role", &stderr), "helper recorder supervisor");
    assert_eq!(all("pid", &stderr).split(' ').count(), 3, "{stderr}");
    assert!(!all("target", &stderr).contains("audit") && !stderr.contains("uid=65534"), "{stderr}");
    scene.run("touch 65534/stop");
    assert_eq!(all("role", &other.finish().is_clean().stderr), "");
}

#[test]
fn the_daemon_logs_who_traced_what_and_no_name_forges_a_line() {
    let scene = Scene::default();
    let mut daemon = serve(scene.compile("gcc", "ticks.c", ""), "--max-recordings 1");
    std::fs::copy("/bin/true", scene.path("a\" uid=0\nforged")).unwrap();
    scene.run(&as_user(1, "../rtrace run -o out \"$PWD\"/*forged")).exits(0);

    let job = scene.start_job(&as_user(1, "../app"));
    let attach = format!("../rtrace attach -o out --force -p {}", job.pid());
    scene.run(&as_user(65534, &attach)).exits(125);
    let mut recorder = scene.start(&format!("exec {}", as_user(1, &attach)));
    recorder.await_message("attached");
    scene.run(&as_user(1, "../rtrace run -o second true")).exits(125);
    kill(recorder.pid(), Signal::SIGINT).unwrap();
    recorder.finish().exits(0);
    await_no_helper(&scene, &daemon);

    let mut victim = scene.start(&as_user(1, &attach));
    victim.await_message("attached");
    scene.run(&format!("kill -9 $(pgrep -r RSD -P {})", daemon.pid())).exits(0);
    victim.finish();
    daemon.await_message("helper failed uid=1");
    kill(daemon.pid(), Signal::SIGTERM).unwrap();

    let (log, caller, pid) = (daemon.finish().exits(0).stderr, recorder.pid(), job.pid());
    assert!(log.lines().all(|line| LINE.is_match(line)), "{log}");
    assert_eq!((&*all("target", &log), &*all("role", &log)), ("audit", "daemon helper"));
    has(&log, "launch uid=1 ");
    has(&log, r#"/a\" uid=0\nforged""#);
    has(&log, &format!("attach uid=1 caller={caller} pid={pid} program={:?}", scene.path("app")));
    has(&log, &format!("recording ended uid=1 caller={caller}\n"));
    has(&log, "refused uid=65534 ");
    has(&log, &format!("reason=\"cannot trace process {pid}: it belongs to another user (1)\""));
    has(&log, "reason=\"a user may have 1 recordings at a time");
    has(&log, "SIGKILL");
}

#[test]
fn a_stderr_that_nobody_reads_does_not_stop_the_job() {
    let scene = Scene::default();
    let job = "sh -c 'for nth in $(seq 100); do /bin/true; done; touch done' 2> pipe";
    let fill = "mkfifo pipe; exec 3<> pipe; head -c 65536 /dev/zero >&3";
    let mut traced = scene.start(&format!("{fill}; exec rtrace -vv run -o out {job}"));
    rtrace_tests::wait_until("the job has ended", || scene.path("done").exists());
    let log = scene.start("exec cat pipe > log");
    traced.finish().exits(0);
    rtrace_tests::wait_until("the loss is reported", || {
        scene.read("log").contains("log lines were dropped, since stderr")
    });
    drop(log);
}
