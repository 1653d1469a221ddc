//! The threads that are under `ptrace`, and detaching from a whole process.

use super::{
    ptrace::{self, Resume, is_thread_of},
    thread_status::has_ended,
};
use nix::unistd::{Pid, gettid};
use rustc_hash::FxHashMap;
use std::{
    fs::File,
    io::Read,
    time::{Duration, Instant},
};

/// A thread that was resumed longer ago than this has had its turn on a processor.
const RECENT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tasks {
    process_of: FxHashMap<Pid, Pid>,
    /// The processes that are being detached. A debugger among them has a thread that stays stopped until the processes
    /// that it is about to attach to are detached.
    detaching: FxHashMap<Pid, Option<Pid>>,
    /// When each thread was last resumed.
    resumed: FxHashMap<Pid, Instant>,
    /// The processes that have had a child under `ptrace`, each after its own parent.
    parents: Vec<Pid>,
    /// The process that has started a thread most recently.
    last_threaded: Option<Pid>,
}

pub enum NewTask {
    ChildOf(Pid),
    ThreadOf(Pid),
}

struct Status {
    tgid: i32,
    ppid: i32,
}

/// Parses only the first lines of the file, because each new thread waits for this.
fn status_of_tracee(tid: Pid) -> Option<Status> {
    let mut bytes = [0; 512];
    let length = File::open(format!("/proc/{tid}/status")).and_then(|mut file| file.read(&mut bytes)).ok()?;
    // The kernel escapes line breaks in the thread's name, which comes first.
    let text = String::from_utf8_lossy(&bytes[..length]);
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<i32>().ok());
    (field("TracerPid:")? == gettid().as_raw()).then_some(Status { tgid: field("Tgid:")?, ppid: field("PPid:")? })
}

impl Tasks {
    pub fn is_empty(&self) -> bool {
        self.process_of.is_empty()
    }

    /// Whether `pid` is a process under `ptrace`. The kernel is asked too, since a leader can vanish without notice.
    pub fn is_attached(&self, pid: Pid) -> bool {
        self.process_of(pid) == Some(pid) && status_of_tracee(pid).is_some_and(|status| status.tgid == pid.as_raw())
    }

    /// Whether `pid` is a process under `ptrace` that is not being detached.
    pub fn stays_attached(&self, pid: Pid) -> bool {
        !self.detaching.contains_key(&pid) && self.is_attached(pid)
    }

    pub fn process_of(&self, tid: Pid) -> Option<Pid> {
        self.process_of.get(&tid).copied()
    }

    /// Returns `None` if the task is known already, or is gone.
    pub fn add(&mut self, tid: Pid) -> Option<NewTask> {
        if self.process_of.contains_key(&tid) {
            return None;
        }
        // A process that starts many threads does not wait for `/proc` each time.
        if let Some(pid) = self.last_threaded.filter(|&pid| ptrace::is_tracee(tid) && is_thread_of(pid, tid)) {
            self.process_of.insert(tid, pid);
            return Some(NewTask::ThreadOf(pid));
        }
        // A short-lived child may have come and gone before its creator's stop is handled.
        let status = status_of_tracee(tid)?;
        self.process_of.insert(tid, Pid::from_raw(status.tgid));
        if status.tgid != tid.as_raw() {
            return Some(NewTask::ThreadOf(*self.last_threaded.insert(Pid::from_raw(status.tgid))));
        }
        let parent = Pid::from_raw(status.ppid);
        if !self.parents.contains(&parent) {
            self.parents.push(parent);
        }
        Some(NewTask::ChildOf(parent))
    }

    pub fn parents(&self) -> Vec<Pid> {
        self.parents.clone()
    }

    pub fn was_just_resumed(&self, tid: Pid) -> bool {
        self.resumed.get(&tid).is_some_and(|time| time.elapsed() < RECENT)
    }

    /// A process's threads, including those that have exited and are not yet reaped.
    pub fn threads(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        self.process_of.iter().filter(move |&(_, &process)| process == pid).map(|(&tid, _)| tid)
    }

    pub fn remove(&mut self, tid: Pid) {
        let Some(pid) = self.process_of.remove(&tid) else { return };
        self.resumed.remove(&tid);
        self.parents.retain(|&parent| parent != tid);
        if self.detaching.contains_key(&pid) {
            self.finish_releases();
        }
    }

    /// Starts to detach from a process. `last` is one of its stopped threads. It is detached only after the process's
    /// other threads, and after all processes that were released without a `last`.
    pub fn release(&mut self, pid: Pid, last: Option<Pid>) {
        let others: Vec<Pid> = self.running_threads(pid).filter(|&tid| Some(tid) != last).collect();
        others.iter().copied().for_each(ptrace::interrupt);
        if !others.is_empty() || last.is_some() {
            // An earlier `last` is kept, since nothing else would detach it.
            let waiting = self.detaching.entry(pid).or_default();
            *waiting = waiting.or(last);
        }
    }

    /// Whether a process that is being detached still waits for some thread other than `last`.
    fn must_wait(&self, pid: Pid, last: Option<Pid>) -> bool {
        let targets = self.detaching.iter().filter(|(_, its_last)| last.is_some() && its_last.is_none());
        let awaited = targets.map(|(&target, _)| target).chain([pid]);
        awaited.flat_map(|process| self.running_threads(process)).any(|tid| Some(tid) != last)
    }

    fn finish_releases(&mut self) {
        let ready =
            self.detaching.iter().map(|(&pid, &last)| (pid, last)).filter(|&(pid, last)| !self.must_wait(pid, last));
        for (pid, last) in ready.collect::<Vec<_>>() {
            self.detaching.remove(&pid);
            if let Some(last) = last.filter(|last| self.process_of.remove(last).is_some()) {
                ptrace::detach(last, Resume::With(0));
            }
            // A leader that has exited cannot be detached, and must not make the process seem attached.
            self.process_of.remove(&pid);
        }
    }

    /// Restarts a stopped thread, or detaches it if its process has been released.
    pub fn resume(&mut self, tid: Pid, how: Resume) {
        match self.process_of(tid).and_then(|pid| Some((pid, *self.detaching.get(&pid)?))) {
            None => {
                self.resumed.insert(tid, Instant::now());
                ptrace::resume(tid, how);
            }
            Some((pid, last)) if last == Some(tid) && self.must_wait(pid, last) => ptrace::consume_stop(tid),
            Some(_) => {
                ptrace::detach(tid, how);
                self.remove(tid);
            }
        }
    }

    /// Leaves out a leader that has exited, which stays as a zombie and never stops again.
    fn running_threads(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        self.threads(pid).filter(move |&tid| tid != pid || !has_ended(tid) && ptrace::is_tracee(tid))
    }
}
