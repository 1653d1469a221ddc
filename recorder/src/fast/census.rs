//! The processes that have come to the door. Without eBPF, this is all that is known of the process tree.

use super::{Stage, exits::ExitWatch};
use crate::{
    journal::{Journal, now},
    launch,
};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use procfs::process::Process;
use rtrace_probes::{
    Record,
    layout::{Creation, Exec, Exit, Header, Hello, Kind, Tally, UNKNOWN_STATUS},
};
use rtrace_spool::{Metadata, Stream, ThreadId};
use rustc_hash::FxHashMap;
use std::{
    os::unix::ffi::OsStrExt,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};
use zerocopy::{FromZeros, Immutable, IntoBytes};

/// When a process ended, once it has.
pub type Ending = Arc<OnceLock<u64>>;

pub struct Member {
    pub watch: ExitWatch,
    polled: Instant,
    id: ThreadId,
    ending: Ending,
    status: u32,
}

/// A thread at the door.
pub struct Visitor {
    pub tid: u32,
    pub ending: Ending,
    /// Set if its creation has been stated here, and it is not its process's first.
    pub thread: Option<ThreadId>,
}

pub struct Census<'a> {
    pub living: FxHashMap<Pid, Member>,
    job: Pid,
    /// No probe in the kernel reports creations and exits.
    pub states_tree: bool,
    threads: u32,
    journal: &'a Journal,
}

impl<'a> Census<'a> {
    pub fn new(job: Pid, states_tree: bool, stage: Stage<'a>) -> Self {
        Self { living: FxHashMap::default(), job, states_tree, threads: 0, journal: stage.journal }
    }

    /// Its ancestors are taken in too, since they tell which ranks belong together.
    pub fn admit(&mut self, pid: Pid) -> Result<&mut Member> {
        if !self.living.contains_key(&pid) {
            let watch = ExitWatch::new(pid)?;
            let parent_of = |&pid: &Pid| Some(Pid::from_raw(Process::new(pid.as_raw()).ok()?.stat().ok()?.ppid));
            let is_below_job =
                self.states_tree && std::iter::successors(parent_of(&pid), parent_of).any(|above| above == self.job);
            let parent = parent_of(&pid).filter(|_| is_below_job).and_then(|parent| Some(self.admit(parent).ok()?.id));
            let id = self.state_creation(parent, None, pid, pid.as_raw().cast_unsigned());
            self.state_program(pid, id);
            self.living.insert(
                pid,
                Member { watch, polled: Instant::now(), id, ending: Ending::default(), status: UNKNOWN_STATUS },
            );
        }
        self.living.get_mut(&pid).context("it has ended")
    }

    /// It may have started another program since it was last here.
    pub fn readmit(&mut self, pid: Pid) -> Result<()> {
        self.living.get(&pid).inspect(|member| self.state_program(pid, member.id));
        self.admit(pid).map(drop)
    }

    pub fn identify(&mut self, pid: Pid, hello: &Hello) -> Result<Visitor> {
        let (process, ending) = self.admit(pid).map(|member| (member.id, member.ending.clone()))?;
        let is_it =
            |status: &procfs::process::Status| status.nspid.iter().flatten().last() == Some(&hello.tid.cast_signed());
        let tid = if hello.pid == pid.as_raw().cast_unsigned() {
            hello.tid
        } else {
            let mut all = Process::new(pid.as_raw())?.tasks()?.filter_map(|task| task.ok()?.status().ok());
            all.find(is_it).context("its thread has ended")?.pid.cast_unsigned()
        };
        let is_new = self.states_tree && hello.tid != hello.pid;
        Ok(Visitor { tid, ending, thread: is_new.then(|| self.state_creation(Some(process), Some(process), pid, tid)) })
    }

    pub fn note_exit(&mut self, pid: Pid, code: u32) -> Result<()> {
        let member = self.admit(pid)?;
        member.status = (code & 0xff) << 8;
        member.watch.expect_end();
        Ok(())
    }

    /// Looks at the processes that have no pidfd: those whose turn it is, or `all`. Returns the time until the next turn.
    pub fn poll_exits(&mut self, all: bool) -> Option<Duration> {
        let (now, mut ended) = (Instant::now(), vec![]);
        for (&pid, member) in &mut self.living {
            if member.watch.interval().is_some_and(|interval| all || now >= member.polled + interval) {
                member.polled = now;
                ended.extend(member.watch.is_seen_to_have_ended().then_some(pid));
            }
        }
        ended.into_iter().for_each(|pid| self.bury(pid));
        // All wait for the shortest interval, so that they come to share their turns.
        self.living.values().filter_map(|member| member.watch.interval()).min()
    }

    pub fn bury(&mut self, pid: Pid) {
        let Some(member) = self.living.remove(&pid) else { return };
        let time = *member.ending.get_or_init(now);
        if self.states_tree {
            state_exit(self.journal, member.id, time, Some(member.status));
        }
    }

    fn state_creation(&mut self, parent: Option<ThreadId>, process: Option<ThreadId>, pid: Pid, tid: u32) -> ThreadId {
        self.threads += 1;
        let (id, parent, pid) =
            (ThreadId(self.threads), parent.map_or(0, |parent| parent.0), pid.as_raw().cast_unsigned());
        if self.states_tree {
            let creation = Creation { parent, process: process.unwrap_or(id).0, pid, tid, ..Creation::new_zeroed() };
            state(self.journal, Kind::CREATION, id, now(), &creation);
        }
        id
    }

    fn state_program(&self, pid: Pid, id: ThreadId) {
        if self.states_tree {
            let (mut exec, path) =
                (Exec::new_zeroed(), std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default());
            exec.path
                .iter_mut()
                .rev()
                .skip(1)
                .rev()
                .zip(path.as_os_str().as_bytes())
                .for_each(|(to, byte)| *to = *byte);
            state(self.journal, Kind::EXEC, id, now(), &exec);
            self.journal.state(&Metadata::Launch(launch::describe(pid)));
        }
    }
}

/// With a status, it is the end of the whole process.
pub fn state_exit(journal: &Journal, thread: ThreadId, time: u64, status: Option<u32>) {
    let exit =
        Exit { tally: Tally::new_zeroed(), status: status.unwrap_or(0), last: status.is_some().into(), name: [0; _] };
    state(journal, Kind::EXIT, thread, time, &exit);
}

fn state(journal: &Journal, kind: Kind::Type, thread: ThreadId, time: u64, body: &(impl IntoBytes + Immutable)) {
    let mut record = vec![];
    Record::encode(Header { time, thread: thread.0, detail: 0, kind, words: 0 }, body, &mut record);
    journal.append(Stream::Tree, &record);
}
