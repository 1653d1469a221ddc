//! A raw client that sends the daemon any request, and the processes that those requests refer to.

use crate::daemon::{as_user, serve};
use rtrace_daemon::{
    MessageSocket,
    protocol::{Event, Opening, Program, Reply, Request, Site, VERSION},
};
use rtrace_tests::{Running, Scene, wait_until};
use rustix::{
    process::{Gid, Pid, PidfdFlags, Uid, pidfd_open},
    thread::{set_thread_res_gid, set_thread_res_uid},
};
use std::{
    cell::Cell,
    fs::{self, File},
    io::Write,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{fs::FileExt, net::UnixStream},
    },
    thread,
    time::Duration,
};

pub const USER: u32 = 65534;
pub const TIMEOUT: Option<Duration> = Some(Duration::from_secs(120));

/// A running daemon, and two builds of `scripted.c`: `app` and the setuid-root `setuid`.
pub struct Host {
    pub scene: Scene,
    pub daemon: Running,
    /// File offsets, which are the same in both builds.
    pub function: u64,
    pub semaphore: u64,
    pub datum: u64,
    function_address: u64,
    jobs: Cell<u32>,
}

impl Host {
    pub fn start(options: &str) -> Self {
        let scene = Scene::default();
        let daemon = serve(scene.compile("gcc", "scripted.c", "-no-pie && install -m 4755 app setuid"), options);
        let hex = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap();
        let address = |name| hex(&scene.run(&format!("nm app | sed -n 's/ . {name}$//p'")).stdout);
        let segments = scene.run("readelf -lW app | awk '$1 == \"LOAD\" { print $2, $3 }'").stdout;
        let offset = |name| {
            let (address, starts) = (address(name), segments.lines().filter_map(|line| line.split_once(' ')));
            starts.rev().find_map(|(offset, start)| Some(address.checked_sub(hex(start))? + hex(offset))).unwrap()
        };
        let ([function, semaphore, datum], function_address) =
            (["probed", "semaphore", "datum"].map(offset), address("probed"));
        Self { scene, daemon, function, semaphore, datum, function_address, jobs: Cell::new(0) }
    }

    /// Starts `app` as a child of this process, as a launched job is a child of its recorder.
    pub fn job(&self, user: u32, arguments: &str) -> Job {
        let fifo = format!("fifo{}", self.jobs.replace(self.jobs.get() + 1));
        self.scene.run(&format!("mkfifo -m 666 {fifo}")).exits(0);
        let commands = File::options().read(true).write(true).open(self.scene.path(&fifo)).unwrap();
        let line = as_user(user, &format!("./app {fifo} {arguments}")).replace(&format!("-C {user}"), "");
        let running = self.scene.start_job(&line);
        let pid = running.pid().as_raw();
        Job { pid, pidfd: pidfd(pid).unwrap(), commands, running }
    }

    /// Connects as `user`. The kernel records the credentials of the connecting thread.
    pub fn socket(&self, user: u32) -> UnixStream {
        let (path, uid, gid) = (self.scene.path("socket"), Uid::from_raw(user), Gid::from_raw(user));
        let connect = move || {
            set_thread_res_gid(gid, gid, gid).and_then(|()| set_thread_res_uid(uid, uid, uid)).unwrap();
            UnixStream::connect(path).unwrap()
        };
        thread::spawn(connect).join().unwrap()
    }

    pub fn open(&self, user: u32, opening: &Opening) -> Result<Client, String> {
        let requests = MessageSocket::new(self.socket(user), u32::MAX).with_timeout(TIMEOUT).unwrap();
        _ = requests.send(opening, &[]);
        match requests.receive().unwrap().unwrap() {
            (Reply::Opened(_), mut maps) => {
                let events = MessageSocket::new(maps.remove(0).into(), u32::MAX).with_timeout(TIMEOUT).unwrap();
                Ok(Client { requests, events, maps })
            }
            (other, _) => Err(format!("{other:?}")),
        }
    }

    pub fn connect(&self, user: u32) -> Client {
        self.open(user, &opening()).unwrap()
    }

    pub fn file(&self, name: &str) -> File {
        File::open(self.scene.path(name)).unwrap()
    }

    /// Asks for a probe on `probed` in a file.
    pub fn link(&self, client: &Client, pid: Option<i32>, file: &str, semaphore: u64) -> String {
        let sites = vec![Site { file_offset: self.function, cookie: 0, semaphore }];
        let request = Request::Link { program: Program::Enter, on_return: false, pid, sites };
        client.ask(&request, &[self.file(file).as_fd()]).replies
    }

    pub fn has_probe(&self, pid: i32) -> bool {
        let (mut byte, memory) = ([0], File::open(format!("/proc/{pid}/mem")));
        memory.and_then(|memory| memory.read_exact_at(&mut byte, self.function_address)).is_ok() && byte == [0xcc]
    }

    #[track_caller]
    pub fn assert_untouched(&self, pid: i32) {
        assert!(!self.has_probe(pid), "process {pid} has a probe");
        assert!(threads(pid).into_iter().all(|tid| status(tid, "TracerPid") == "0"), "process {pid} is under ptrace");
    }

    /// Returns the pids of the running setuid programs. Asserts that none had a probe or a tracer when it started, or
    /// has one now.
    #[track_caller]
    pub fn privileged(&self) -> Vec<i32> {
        let lines = fs::read_to_string(self.scene.path("privileged")).unwrap_or_default();
        let mut all = vec![];
        for (pid, found) in lines.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')?.split_once(' ')) {
            assert_eq!(found, "probe=0 changed=0 tracer=0", "process {pid}");
            let pid = pid.parse().unwrap();
            if fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|file| file == self.scene.path("setuid")) {
                self.assert_untouched(pid);
                all.push(pid);
            }
        }
        all
    }

    /// Waits until `job` runs the setuid program, and answers all events meanwhile.
    #[track_caller]
    pub fn await_privileged(&self, client: &Client, job: &Job) {
        wait_until("the setuid program runs", || {
            client.ask(&Request::Done, &[]);
            self.privileged().contains(&job.pid)
        });
    }
}

pub struct Job {
    pub pid: i32,
    pub pidfd: OwnedFd,
    pub running: Running,
    commands: File,
}

impl Job {
    /// `scripted.c` says what each letter does.
    pub fn send(&self, letters: &str) {
        (&self.commands).write_all(letters.as_bytes()).unwrap();
    }
}

pub struct Client {
    pub requests: MessageSocket,
    events: MessageSocket,
    maps: Vec<OwnedFd>,
}

pub struct Answer {
    /// The replies, as `Debug` prints them.
    pub replies: String,
    pub is_connected: bool,
}

impl Client {
    /// Sends a request, and returns when the helper has handled it or has hung up. Some requests have no reply, so a
    /// second request follows, whose reply marks the end.
    pub fn ask(&self, request: &Request, descriptors: &[BorrowedFd<'_>]) -> Answer {
        _ = self.requests.send(request, descriptors).and_then(|()| self.requests.send(&Request::Counters, &[]));
        let (mut replies, mut expects_bytes) = (String::new(), matches!(request, Request::Counters | Request::Tallies));
        loop {
            match self.requests.receive().unwrap() {
                None => return Answer { replies, is_connected: false },
                Some((Reply::Bytes(_), _)) if expects_bytes => expects_bytes = false,
                Some((Reply::Bytes(_), _)) => return Answer { replies, is_connected: true },
                Some((reply, _)) => replies += &format!("{reply:?}"),
            }
        }
    }

    /// The jobs stay stopped until `Done`.
    pub fn attach(&self, jobs: &[&Job], is_launch: bool) -> String {
        self.ask(&Request::Attach { is_launch }, &jobs.iter().map(|job| job.pidfd.as_fd()).collect::<Vec<_>>()).replies
    }

    #[track_caller]
    pub fn follow(&self, jobs: &[&Job]) {
        assert!(self.attach(jobs, true).starts_with("Attached"));
        self.ask(&Request::Done, &[]);
    }

    /// Closes the connection, and returns the descriptors of the BPF maps, which stay open.
    pub fn hang_up(self) -> Vec<OwnedFd> {
        self.maps
    }

    pub fn next_event(&self) -> Event {
        self.events.receive().unwrap().unwrap().0
    }
}

pub fn opening() -> Opening {
    Opening { version: VERSION.into(), pid: std::process::id(), ring_bytes: Some(1 << 16), ..Opening::default() }
}

pub fn pidfd(pid: i32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()
}

pub fn threads(pid: i32) -> Vec<i32> {
    let folders = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect()
}

/// A field of `/proc/TID/status`, or "0" if the thread has exited.
pub fn status(tid: i32, key: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{tid}/status")).unwrap_or_default();
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t")).unwrap_or("0").into()
}
