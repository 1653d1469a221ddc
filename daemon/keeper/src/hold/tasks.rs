//! The threads that are under `ptrace`, and letting a whole process go.

use super::ptrace::{self, Resume};
use nix::unistd::Pid;
use procfs::process::{Process, Status};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A thread that was resumed earlier has had its turn on a processor.
const RECENT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tasks {
    process_of: FxHashMap<Pid, Pid>,
    /// Processes on their way out, each with the thread that must not run until the others are free.
    leaving: FxHashMap<Pid, Option<Pid>>,
    resumed: FxHashMap<Pid, Instant>,
    /// The processes that have had a child under `ptrace`, each after its own parent.
    parents: Vec<Pid>,
}

pub enum Newcomer {
    ChildOf(Pid),
    ThreadOf(Pid),
}

fn status(tid: Pid) -> Option<Status> {
    Process::new(tid.as_raw()).and_then(|task| task.status()).ok()
}

impl Tasks {
    pub fn is_empty(&self) -> bool {
        self.process_of.is_empty()
    }

    /// It is a process under `ptrace`, and stays so.
    pub fn is_held(&self, pid: Pid) -> bool {
        self.process_of(pid) == Some(pid) && !self.leaving.contains_key(&pid)
    }

    pub fn process_of(&self, tid: Pid) -> Option<Pid> {
        self.process_of.get(&tid).copied()
    }

    /// `None` unless this is the first that is seen of it.
    pub fn add(&mut self, tid: Pid) -> Option<Newcomer> {
        if self.process_of.contains_key(&tid) {
            return None;
        }
        // A short-lived child may have come and gone before its creator's stop is served.
        let status = status(tid).filter(|status| status.tracerpid != 0)?;
        self.process_of.insert(tid, Pid::from_raw(status.tgid));
        if status.tgid != tid.as_raw() {
            return Some(Newcomer::ThreadOf(Pid::from_raw(status.tgid)));
        }
        let parent = Pid::from_raw(status.ppid);
        if !self.parents.contains(&parent) {
            self.parents.push(parent);
        }
        Some(Newcomer::ChildOf(parent))
    }

    pub fn parents(&self) -> Vec<Pid> {
        self.parents.clone()
    }

    pub fn was_just_resumed(&self, tid: Pid) -> bool {
        self.resumed.get(&tid).is_some_and(|time| time.elapsed() < RECENT)
    }

    /// With the ones that have ended, until their ends are taken.
    pub fn threads(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        self.process_of.iter().filter(move |&(_, &process)| process == pid).map(|(&tid, _)| tid)
    }

    pub fn remove(&mut self, tid: Pid) {
        let Some(pid) = self.process_of.remove(&tid) else { return };
        self.resumed.remove(&tid);
        self.parents.retain(|&parent| parent != tid);
        let Some(&last) = self.leaving.get(&pid) else { return };
        if self.running_threads(pid).all(|other| Some(other) == last) {
            self.leaving.remove(&pid);
            if let Some(last) = last.filter(|last| self.process_of.remove(last).is_some()) {
                ptrace::detach(last, Resume::With(0));
            }
        }
    }

    /// Lets a process go. `last`, a thread that is stopped, is the last to run again.
    pub fn release(&mut self, pid: Pid, last: Option<Pid>) {
        let others: Vec<Pid> = self.running_threads(pid).filter(|&tid| Some(tid) != last).collect();
        others.iter().copied().for_each(ptrace::interrupt);
        if !others.is_empty() || last.is_some() {
            self.leaving.insert(pid, last.filter(|_| !others.is_empty()));
        }
    }

    pub fn resume(&mut self, tid: Pid, how: Resume) {
        match self.process_of.get(&tid).and_then(|pid| self.leaving.get(pid)) {
            None => {
                self.resumed.insert(tid, Instant::now());
                ptrace::resume(tid, how);
            }
            Some(&last) if last == Some(tid) => ptrace::take_stop(tid),
            Some(_) => {
                ptrace::detach(tid, how);
                self.remove(tid);
            }
        }
    }

    /// A first thread that has exited stays as a zombie, and never stops again.
    fn running_threads(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        self.threads(pid)
            .filter(move |&tid| tid != pid || status(tid).is_some_and(|status| !status.state.starts_with('Z')))
    }
}
