//! Invalid requests to the daemon. None may leave a probe in, or ptrace attached to, a process that the caller may not
//! trace.

mod client;

use crate::daemon::{as_user, await_no_helper};
use client::{Client, Host, Job, TIMEOUT, USER, opening, pidfd, status, threads};
use nix::{
    sys::{ptrace, wait},
    unistd::Pid,
};
use rtrace_daemon::{
    MessageSocket,
    protocol::{Event, Opening, Program, Reply, Request, SampleEvent, Setting, Site},
};
use rtrace_tests::{Rng, wait_until};
use std::{
    fs::File,
    io::Write,
    os::fd::{AsFd, OwnedFd},
    thread,
    time::Duration,
};

#[track_caller]
fn assert_contains(replies: &str, text: &str) {
    assert!(replies.contains(text), "no {text:?} in {replies:?}");
}

/// Makes the helper wait for the answer to an event, during which it handles no other thread.
fn keep_helper_waiting(client: &Client, job: &Job) {
    job.send("e");
    assert!(matches!(client.next_event(), Event::Executed { pid } if pid == job.pid));
}

#[test]
fn a_release_frees_no_thread_of_another_process() {
    let host = Host::start("");
    for order in [[0, 1], [1, 0]] {
        let (client, jobs) = (host.connect(USER), [host.job(USER, ""), host.job(USER, "")]);
        assert_contains(&client.attach(&order.map(|nth| &jobs[nth]), true), "Attached");
        assert_contains(&host.link(&client, Some(jobs[1].pid), "setuid", 0), "Linked(Some");
        let answer = client.ask(&Request::Release { pid: jobs[0].pid, last: Some(jobs[1].pid) }, &[]);
        jobs[1].send("x");
        host.await_privileged(&client, &jobs[1]);
        assert_contains(&answer.replies, "malformed");
    }
}

#[test]
fn a_perf_event_is_given_only_for_an_attached_thread_of_the_callers() {
    let host = Host::start("");
    let (client, [attached, unattached, foreign]) =
        (host.connect(USER), [USER, USER, 1].map(|user| host.job(user, "")));
    let gets_event = |tid: i32| {
        let event = SampleEvent { tid, period: 1_000_000, stack_bytes: 8, wakes_reader: false };
        client.requests.send(&Request::Sample(event), &[]).unwrap();
        !client.requests.receive::<Reply>().unwrap().unwrap().1.is_empty()
    };
    client.follow(&[&attached]);
    assert_eq!([attached.pid, unattached.pid, foreign.pid, 1].map(gets_event), [true, false, false, false]);
    // While the helper waits for the recorder, the process reaches a setuid program, and is still attached.
    let other = host.job(USER, "");
    client.follow(&[&other]);
    keep_helper_waiting(&client, &other);
    attached.send("x");
    wait_until("the program is started", || status(attached.pid, "Name") == "setuid");
    assert!(!gets_event(attached.pid));
}

#[test]
fn attaches_do_not_nest() {
    let host = Host::start("");
    let (client, job) = (host.connect(USER), host.job(USER, ""));
    assert_contains(&client.attach(&[&job], true), "Attached");
    assert_contains(&client.attach(&[&job], true), "the last attach is not done");
    wait_until("the job is free", || status(job.pid, "TracerPid") == "0");
}

#[test]
fn a_process_stopped_at_a_setuid_exec_gets_no_probe_and_resumes_without_any() {
    let host = Host::start("");
    let (client, job, other) = (host.connect(USER), host.job(USER, ""), host.job(USER, ""));
    client.follow(&[&job, &other]);
    assert_contains(&host.link(&client, Some(job.pid), "setuid", 0), "Linked(Some");
    keep_helper_waiting(&client, &other);
    job.send("x");
    wait_until("it has stopped", || status(job.pid, "Name") == "setuid" && status(job.pid, "State").starts_with('t'));
    let linked = host.link(&client, Some(job.pid), "setuid", 0);
    let attached = client.attach(&[&job], true);
    host.await_privileged(&client, &job);
    assert_contains(&linked, "it runs a setuid program");
    assert_contains(&attached, "threads: []");
}

#[test]
fn a_setuid_program_runs_without_waiting_for_the_caller() {
    let host = Host::start("");
    let (client, job) = (host.connect(USER), host.job(USER, ""));
    client.follow(&[&job]);
    job.send("x");
    assert!(matches!(client.next_event(), Event::Left { .. }));
    host.assert_untouched(job.pid);
}

#[test]
fn a_released_process_whose_first_thread_had_exited_gets_no_probe() {
    let host = Host::start("");
    let (client, job) = (host.connect(USER), host.job(USER, ""));
    client.follow(&[&job]);
    job.send("z");
    wait_until("its first thread has exited", || {
        client.ask(&Request::Done, &[]);
        status(job.pid, "State").starts_with('Z')
    });
    client.ask(&Request::Release { pid: job.pid, last: None }, &[]);
    wait_until("the other is free", || {
        client.ask(&Request::Done, &[]);
        threads(job.pid).into_iter().all(|tid| tid == job.pid || status(tid, "TracerPid") == "0")
    });
    job.send("x");
    host.await_privileged(&client, &job);
    let replies = host.link(&client, Some(job.pid), "setuid", 0);
    host.assert_untouched(job.pid);
    assert_contains(&replies, "only processes that it is attached to");
}

#[test]
fn a_reused_pid_gives_no_access_to_the_new_process() {
    let host = Host::start("");
    let (client, mut job, other) = (host.connect(USER), host.job(USER, ""), host.job(USER, ""));
    client.follow(&[&job, &other]);
    keep_helper_waiting(&client, &other);
    job.send("u");
    assert_eq!(job.running.finish().code, None);
    let _roots = host.job(0, &job.pid.to_string());
    let replies = host.link(&client, Some(job.pid), "app", 0);
    host.assert_untouched(job.pid);
    assert_contains(&replies, "only processes that it is attached to");
}

#[test]
fn a_process_with_a_thread_under_a_debugger_is_refused() {
    let host = Host::start("");
    let (client, job) = (host.connect(USER), host.job(USER, ""));
    job.send("t");
    wait_until("it has a second thread", || threads(job.pid).len() == 2);
    let second = Pid::from_raw(threads(job.pid)[1]);
    ptrace::seize(second, ptrace::Options::empty()).unwrap();
    let replies = client.attach(&[&job], false);
    ptrace::interrupt(second)
        .and_then(|()| wait::waitpid(second, None))
        .and_then(|_| ptrace::detach(second, None))
        .unwrap();
    assert_contains(&replies, &format!("its thread {second} cannot be stopped"));
}

#[test]
fn a_semaphore_changes_no_data_of_a_setuid_program() {
    let host = Host::start("");
    for (offset, expected) in [(host.datum, "is no semaphore"), (host.semaphore, "Linked(Some")] {
        let (client, job) = (host.connect(USER), host.job(USER, ""));
        client.follow(&[&job]);
        let replies = host.link(&client, Some(job.pid), "setuid", offset);
        job.send("x");
        host.await_privileged(&client, &job);
        assert_contains(&replies, expected);
    }
    let (client, job) = (host.connect(USER), host.job(USER, ""));
    client.follow(&[&job]);
    let sites = vec![Site { file_offset: host.function, cookie: 0, semaphore: host.semaphore }; 1 << 15];
    let request = Request::Link { program: Program::Enter, on_return: false, pid: Some(job.pid), sites };
    assert_contains(&client.ask(&request, &[host.file("setuid").as_fd()]).replies, "USDT probes with semaphores");
}

/// Root without capabilities, as in a confined service, is the only root that would ask the daemon.
#[test]
fn user_id_0_gets_no_capabilities() {
    let host = Host::start("");
    let (client, roots) = (host.connect(0), host.job(0, ""));
    assert_contains(&host.link(&client, None, "app", 0), "only root may probe all processes");
    assert_contains(&client.attach(&[&roots], false), "it has privileges");
    host.assert_untouched(roots.pid);
}

#[test]
fn an_ended_recording_does_not_count_though_its_buffers_are_still_open() {
    let host = Host::start("--max-recordings 1");
    let first = host.connect(1).hang_up();
    host.scene.run(&as_user(1, "../rtrace run -o out true")).is_clean();

    // At most two recordings may have buffers at once. A third waits until one is freed.
    let _second = host.connect(1).hang_up();
    let mut third = host.scene.start(&as_user(1, "../rtrace run -o out --force true"));
    let helpers = format!("pgrep -c -P {}", host.daemon.pid());
    thread::sleep(Duration::from_millis(500));
    assert_eq!(host.scene.run(&helpers).stdout, "2\n");
    drop(first);
    third.finish().is_clean();
}

#[test]
fn an_invalid_opening_is_refused() {
    let host = Host::start("");
    for (opening, why) in [
        (Opening { pid: 1, ..opening() }, "another PID namespace"),
        (Opening { ring_bytes: Some(0), ..opening() }, "a power of two"),
        (Opening { ring_bytes: Some(12_288), ..opening() }, "a power of two"),
        (Opening { ring_bytes: Some(1 << 31), ..opening() }, "bytes of buffers"),
        (Opening { metrics: Some(vec![String::new()]), ..opening() }, "the metrics are"),
        (Opening { metrics: Some(vec![String::new(); 100_000]), ..opening() }, "over the limit"),
    ] {
        assert_contains(&host.open(USER, &opening).err().unwrap(), why);
    }

    // Each byte arrives within the timeout, but the whole message does not.
    let mut socket = host.socket(USER);
    socket.write_all(&30u32.to_le_bytes()).unwrap();
    while socket.write_all(&[0]).is_ok() {
        thread::sleep(Duration::from_millis(700));
    }
    let answer = MessageSocket::new(socket, u32::MAX).with_timeout(TIMEOUT).unwrap().receive::<Reply>();
    assert_contains(&format!("{answer:?}"), "cut short");
}

fn pick<T: Clone>(rng: &mut Rng, all: &[T]) -> T {
    all[rng.below(all.len())].clone()
}

/// Each field is usually valid, so that a session gets far before an invalid request ends it.
#[test]
fn only_the_callers_own_attached_process_can_be_suspended_or_redirected() {
    let host = Host::start("");
    let (client, own, other, foreign) = (host.connect(USER), host.job(USER, ""), host.job(USER, ""), host.job(1, ""));
    client.follow(&[&own]);
    for pid in [other.pid, foreign.pid] {
        assert_contains(&client.ask(&Request::Suspend { pid }, &[]).replies, "not attached");
    }
    assert_contains(&client.ask(&Request::Suspend { pid: own.pid }, &[]).replies, "registers: Some");
    assert!(client.ask(&Request::Redirect { tid: foreign.pid, address: 0 }, &[]).is_connected);
    host.assert_untouched(foreign.pid);
    assert_contains(&client.ask(&Request::Suspend { pid: own.pid }, &[]).replies, "the last suspension is not done");
    wait_until("the job is free", || status(own.pid, "TracerPid") == "0");
}

fn random_request(rng: &mut Rng, host: &Host, own: &[i32], foreign: &[i32]) -> (Request, Vec<OwnedFd>) {
    let own_threads: Vec<_> = own.iter().flat_map(|&pid| threads(pid)).chain([own[0]]).collect();
    let id = |rng: &mut Rng| match rng.below(16) {
        0 => pick(rng, &[0, -1, i32::MIN, i32::MAX]),
        1..4 => pick(rng, foreign),
        4..6 => pick(rng, &own_threads),
        _ => pick(rng, own),
    };
    let number = |rng: &mut Rng| pick(rng, &[0, 1, 2, 255, 1 << 32, u64::MAX, host.function, host.datum]);
    let bytes = |rng: &mut Rng| vec![rng.below(256) as u8; pick(rng, &[0, 1, 24, 64, 4096])];
    let flag = |rng: &mut Rng| rng.below(2) == 0;
    let file = |rng: &mut Rng| match rng.below(12) {
        0 => File::open("/dev/null").unwrap().into(),
        1 => File::options().write(true).create(true).truncate(true).open(host.scene.path("other")).unwrap().into(),
        2 => host.file(".").into(),
        _ => OwnedFd::from(host.file(pick(rng, &["app", "setuid"]))),
    };
    let mut descriptors = vec![];
    let request = match rng.below(40) {
        0..2 => {
            descriptors.extend((0..rng.below(3)).filter_map(|_| pidfd(id(rng).max(0))));
            Request::Attach { is_launch: rng.below(8) > 0 }
        }
        2..18 => {
            let site = |rng: &mut Rng| Site {
                file_offset: if rng.below(8) == 0 { pick(rng, &[0, 1 << 40, u64::MAX]) } else { host.function },
                cookie: number(rng) ^ (rng.below(1 << 30) as u64) << 32,
                semaphore: pick(rng, &[0, 0, 0, 0, 0, host.semaphore, host.datum, 1, u64::MAX - 1]),
            };
            descriptors.push(file(rng));
            Request::Link {
                program: pick(rng, &[Program::Enter, Program::Leave, Program::Site, Program::Runtime]),
                on_return: flag(rng),
                pid: (rng.below(16) > 0).then(|| id(rng)),
                sites: (0..pick(rng, &[0, 1, 1, 1, 2])).map(|_| site(rng)).collect(),
            }
        }
        18 => Request::Close { links: (0..rng.below(4)).map(|_| number(rng)).collect(), wait: flag(rng) },
        19..22 => Request::Release { pid: id(rng), last: (rng.below(3) == 0).then(|| id(rng)) },
        22..24 => Request::Set(match rng.below(11) {
            0 => Setting::Plan { call: number(rng) as u16, plan: bytes(rng) },
            1 => Setting::Library { id: number(rng) as u16, library: bytes(rng) },
            2 => Setting::IgnoreMappingsOf(bytes(rng)),
            3 => Setting::WatchAllMappings,
            4 => Setting::Hazards(number(rng) as u8),
            5 => Setting::HasSwitches,
            6 => Setting::Watch { pid: id(rng), address: number(rng), has_probe: flag(rng).then(|| flag(rng)) },
            7 => Setting::BindingFrames(vec![(number(rng), [(); 4].map(|()| number(rng) as u32))]),
            8 => Setting::FollowsWaits,
            9 => Setting::UcxReceive { offset_in_page: number(rng) as u32, depth: number(rng) as u32 },
            _ => Setting::Bindings { pid: id(rng), bindings: bytes(rng) },
        }),
        24 => Request::Switch { is_paused: flag(rng), time: number(rng) },
        25 if flag(rng) => Request::Tallies,
        25 => Request::Sample(SampleEvent {
            tid: id(rng),
            period: number(rng),
            stack_bytes: number(rng) as u16,
            wakes_reader: flag(rng),
        }),
        26 if flag(rng) => Request::Stop { lingers: flag(rng) },
        27 if rng.below(4) == 0 => Request::Leave,
        28 => Request::Suspend { pid: id(rng) },
        // A job of the caller's own would crash, and leave nothing to test.
        29 if rng.below(4) == 0 => Request::Redirect { tid: pick(rng, foreign), address: 0 },
        _ => Request::Done,
    };
    if rng.below(100) == 0 {
        descriptors.push(file(rng));
    }
    (request, descriptors)
}

#[test]
fn random_requests_leave_nothing_on_processes_that_the_caller_may_not_trace() {
    let host = Host::start("");
    let foreign_jobs = [host.job(0, ""), host.job(1, ""), host.job(USER, "")];
    foreign_jobs.iter().zip(["t", "t", "x"]).for_each(|(job, letter)| job.send(letter));
    wait_until("the setuid program runs", || host.privileged().len() == 1);
    let (mut links, mut privileged) = (0, 0);
    for seed in 0..80 {
        let (rng, client, jobs) = (&mut Rng(seed), host.connect(USER), [(); 3].map(|()| host.job(USER, "")));
        let own = jobs.each_ref().map(|job| job.pid);
        assert_contains(&client.attach(&[&jobs[0], &jobs[1]], seed % 2 == 0), "Attached");
        for _ in 0..100 {
            if rng.below(4) == 0 {
                jobs[rng.below(3)].send(pick(rng, &["f", "F", "F", "t", "m", "m", "e", "e", "z", "x", "X", "u"]));
            }
            let foreign: Vec<_> =
                foreign_jobs.iter().flat_map(|job| threads(job.pid)).chain(host.privileged()).collect();
            let (request, descriptors) = random_request(rng, &host, &own, &foreign);
            let answer = client.ask(&request, &descriptors.iter().map(AsFd::as_fd).collect::<Vec<_>>());
            println!("seed {seed}: {request:?} gives {}", answer.replies);
            links += answer.replies.matches("Linked(Some").count();
            assert!(!answer.replies.contains("crashed") && (answer.is_connected || !answer.replies.is_empty()));
            foreign.into_iter().for_each(|pid| host.assert_untouched(pid));
            if !answer.is_connected {
                break;
            }
        }
        drop(client);
        wait_until("the jobs are free", || {
            own.iter().flat_map(|&pid| threads(pid)).all(|tid| status(tid, "TracerPid") == "0")
        });
        assert!(!own.iter().any(|&pid| host.has_probe(pid)), "seed {seed}");
        privileged += host.privileged().len() - 1;
    }
    assert!(links > 20 && privileged > 5, "only {links} links, and {privileged} setuid programs");
    await_no_helper(&host.scene, &host.daemon);
    host.scene.run(&as_user(USER, "../rtrace run -o out true")).is_clean();
}
