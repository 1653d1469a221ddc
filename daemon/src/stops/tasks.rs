//! The threads that are under `ptrace`, and letting a whole process go.

use super::{
    interruptions::has_ended,
    ptrace::{self, Resume},
};
use nix::unistd::{Pid, gettid};
use procfs::process::{Process, Status};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A thread that was resumed earlier has had its turn on a processor.
const RECENT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tasks {
    process_of: FxHashMap<Pid, Pid>,
    /// Processes on their way out. One that is about to attach to others has a thread that waits until they are free.
    leaving: FxHashMap<Pid, Option<Pid>>,
    resumed: FxHashMap<Pid, Instant>,
    /// The processes that have had a child under `ptrace`, each after its own parent.
    parents: Vec<Pid>,
}

pub enum Newcomer {
    ChildOf(Pid),
    ThreadOf(Pid),
}

fn status_of_tracee(tid: Pid) -> Option<Status> {
    Process::new(tid.as_raw())
        .and_then(|task| task.status())
        .ok()
        .filter(|status| status.tracerpid == gettid().as_raw())
}

impl Tasks {
    pub fn is_empty(&self) -> bool {
        self.process_of.is_empty()
    }

    /// It is a process under `ptrace`. The kernel is asked too, since a first thread can vanish without notice.
    pub fn is_traced(&self, pid: Pid) -> bool {
        self.process_of(pid) == Some(pid) && status_of_tracee(pid).is_some_and(|status| status.tgid == pid.as_raw())
    }

    /// It is a process under `ptrace`, and stays so.
    pub fn is_ptraced(&self, pid: Pid) -> bool {
        !self.leaving.contains_key(&pid) && self.is_traced(pid)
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
        let status = status_of_tracee(tid)?;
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
        if self.leaving.contains_key(&pid) {
            self.finish_releases();
        }
    }

    /// Lets a process go. `last`, a thread that is stopped, runs again only after its fellows and all processes that were
    /// let go without such a thread.
    pub fn release(&mut self, pid: Pid, last: Option<Pid>) {
        let others: Vec<Pid> = self.running_threads(pid).filter(|&tid| Some(tid) != last).collect();
        others.iter().copied().for_each(ptrace::interrupt);
        if !others.is_empty() || last.is_some() {
            // An earlier `last` is waiting, and nothing else would let it go.
            let waiting = self.leaving.entry(pid).or_default();
            *waiting = waiting.or(last);
        }
    }

    /// For a process that is on its way out.
    fn must_wait(&self, pid: Pid, last: Option<Pid>) -> bool {
        let targets = self.leaving.iter().filter(|(_, its_last)| last.is_some() && its_last.is_none());
        let awaited = targets.map(|(&target, _)| target).chain([pid]);
        awaited.flat_map(|process| self.running_threads(process)).any(|tid| Some(tid) != last)
    }

    fn finish_releases(&mut self) {
        let free =
            self.leaving.iter().map(|(&pid, &last)| (pid, last)).filter(|&(pid, last)| !self.must_wait(pid, last));
        for (pid, last) in free.collect::<Vec<_>>() {
            self.leaving.remove(&pid);
            if let Some(last) = last.filter(|last| self.process_of.remove(last).is_some()) {
                ptrace::detach(last, Resume::With(0));
            }
            // A first thread that has exited cannot be detached, and must not make the process seem held.
            self.process_of.remove(&pid);
        }
    }

    pub fn resume(&mut self, tid: Pid, how: Resume) {
        match self.process_of(tid).and_then(|pid| Some((pid, *self.leaving.get(&pid)?))) {
            None => {
                self.resumed.insert(tid, Instant::now());
                ptrace::resume(tid, how);
            }
            Some((pid, last)) if last == Some(tid) && self.must_wait(pid, last) => ptrace::take_stop(tid),
            Some(_) => {
                ptrace::detach(tid, how);
                self.remove(tid);
            }
        }
    }

    /// A first thread that has exited stays as a zombie, and never stops again.
    fn running_threads(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        self.threads(pid).filter(move |&tid| tid != pid || !has_ended(tid) && ptrace::is_tracee(tid))
    }
}
