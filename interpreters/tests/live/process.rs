//! Starts a script, and reads its memory.

use procfs::process::{MMPermissions, MMapPath, Process};
use rtrace_binary::elf::Binary;
use rtrace_interpreters::{Frame, Interpreter, Layout, Memory, Thread};
use rustix::process::{Pid, Signal, kill_process_group};
use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

fn programs(usual: &str, variable: &str) -> Vec<String> {
    let more = env::var(variable).unwrap_or_default();
    [usual].into_iter().chain(more.split_terminator(':')).map(String::from).collect()
}

pub fn pythons() -> Vec<String> {
    programs("/usr/bin/python3", "RTRACE_TEST_PYTHONS")
}

pub fn rscripts() -> Vec<String> {
    programs("Rscript", "RTRACE_TEST_RSCRIPTS")
}

pub struct Script(Child);

impl Script {
    /// Runs one case of `cases.py` or `cases.R`, until it prints the ids of the process and the thread to look at.
    pub fn start(program: &str, file: &str, case: &str) -> (Self, Target) {
        let mut command = Command::new(program);
        command.arg(format!("{}/tests/live/{file}", env!("CARGO_MANIFEST_DIR"))).arg(case);
        let mut script = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap());
        let target = script.next_target();
        (script, target)
    }

    pub fn next_target(&mut self) -> Target {
        let mut line = String::new();
        BufReader::new(self.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let ids: Vec<u32> = line.split_whitespace().map(|id| id.parse().unwrap()).collect();
        Target::open(ids[0], ids[1])
    }

    pub fn resume(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        _ = self.0.wait();
    }
}

pub struct Target {
    pid: u32,
    memory: File,
    pub thread: Thread,
    pub layout: Layout,
    pub bias: u64,
}

impl Memory for Target {
    fn read(&self, address: u64, to: &mut [u8]) -> bool {
        self.memory.read_exact_at(to, address).is_ok()
    }
}

impl Target {
    fn open(pid: u32, tid: u32) -> Self {
        let maps = Process::new(pid.cast_signed()).unwrap().maps().unwrap();
        let found = maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)).filter_map(|map| {
            let MMapPath::Path(path) = &map.pathname else { return None };
            let binary = Binary::open(File::open(path).unwrap()).unwrap();
            let layout = Layout::find(&binary).unwrap()?;
            Some((layout, map.address.0 - binary.with(|image| image.code_address(map.offset)).unwrap()))
        });
        let [(layout, bias)] = found.collect::<Vec<_>>().try_into().ok().expect("exactly one file has an interpreter");
        let thread = Thread { tid, is_first: tid == pid };
        Self { pid, memory: File::open(format!("/proc/{pid}/mem")).unwrap(), thread, layout, bias }
    }

    pub fn interpreter(&self) -> Interpreter {
        Interpreter::new(self.layout.clone(), self.bias)
    }

    /// Waits until the thread sleeps. After printing its ids, a script sleeps only at the place under test, or on
    /// a futex while it waits for Python's GIL.
    pub fn asleep(self) -> Self {
        let deadline = Instant::now() + Duration::from_secs(30);
        let read = |file| fs::read_to_string(format!("/proc/{}/task/{}/{file}", self.pid, self.thread.tid)).unwrap();
        let system_call = || read("syscall").split(' ').next().unwrap().parse::<i64>();
        while !(read("stat").contains(") S ") && system_call().is_ok_and(|call| call != libc::SYS_futex)) {
            assert!(Instant::now() < deadline, "the script does not sleep");
            sleep(Duration::from_millis(1));
        }
        self
    }

    pub fn stack(&self) -> Vec<Frame> {
        let mut interpreter = self.interpreter();
        let stack = interpreter.stack(self, self.thread).expect("a sleeping thread has a stack");
        assert_eq!(interpreter.stack(self, self.thread).as_ref(), Some(&stack), "the caches change nothing");
        stack
    }

    /// Samples a busy thread. It must be seen on the `possible` paths. It may seem to be on another only rarely,
    /// when the same stale frames turn up in two walks.
    pub fn assert_paths(&self, program: &str, possible: &[&str]) {
        const SAMPLES: usize = 10_000;
        let (mut interpreter, mut counts) = (self.interpreter(), BTreeMap::<_, usize>::new());
        for _ in 0..SAMPLES {
            sleep(Duration::from_micros(20));
            *counts.entry(interpreter.stack(self, self.thread).as_deref().map(path)).or_default() += 1;
        }
        counts.retain(|path, _| !path.as_ref().is_some_and(|path| path.contains("busy > announce")));
        let unread = counts.remove(&None).unwrap_or(0);
        let mut count = |path: &&str| counts.remove(&Some(path.to_string())).unwrap_or(0);
        let seen: Vec<_> = possible.iter().map(&mut count).collect();
        let summary = format!("{program}: {seen:?} possible, {unread} unread, impossible: {counts:?}");
        println!("{summary}");
        assert!(seen.iter().filter(|&&count| count > 0).count() > possible.len() / 2, "{summary}");
        assert!(unread < SAMPLES / 4 && counts.values().sum::<usize>() <= SAMPLES / 1000, "{summary}");
    }
}

/// The names, outermost first.
pub fn path(stack: &[Frame]) -> String {
    stack.iter().rev().map(|frame| frame.function.name.as_str()).collect::<Vec<_>>().join(" > ")
}
