//! The job's processes and threads.

mod facts;

use anyhow::Result;
use rtrace_probes::{
    Record, Records,
    layout::{Birth, Exec, Exit, Kind, Tally},
};
use rtrace_spool::{Blocked, Fact, Placement, Spool, ThreadId, World};
use rustc_hash::FxHashMap;
use std::{ffi::CStr, ops::Range, os::unix::process::ExitStatusExt, process::ExitStatus};
use zerocopy::FromZeros;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessIndex(pub usize);

pub struct Thread {
    pub id: ThreadId,
    pub tid: u32,
    /// Its place among the process's threads.
    pub creator: Option<usize>,
    /// The MPI library started it.
    pub helper: bool,
    /// What `pthread_join` calls it.
    pub handle: u64,
    pub born: u64,
    pub ended: Option<u64>,
    /// What the kernel's probes have written, and those in the process; one of these for each program.
    pub probed: Writings,
    pub fed: Vec<Writings>,
    pub blocked: Option<Blocked>,
    /// The kernel's, at its end; empty if that is the process's.
    pub name: String,
}

/// A stream of records, and what its writer still held when it was last looked at.
pub struct Writings {
    pub stream: ThreadId,
    pub tally: Tally,
    pub unwritten: Vec<u8>,
    /// For a feed: the nanoseconds that it has cost.
    pub cost: u64,
}

impl Writings {
    fn new(stream: ThreadId) -> Self {
        Self { stream, tally: Tally::new_zeroed(), unwritten: vec![], cost: 0 }
    }

    fn update(&mut self, tally: Record<'_>) -> Option<()> {
        (self.tally, self.unwritten) = (tally.read()?, tally.body[size_of::<Tally>()..].into());
        Some(())
    }
}

#[derive(Clone, Default)]
pub struct Program {
    pub since: u64,
    pub path: String,
    /// The program's own name comes first.
    pub arguments: Vec<String>,
    pub placement: Placement,
}

pub struct Process {
    pub index: ProcessIndex,
    pub pid: u32,
    pub parent: Option<ProcessIndex>,
    pub born: u64,
    pub ended: Option<(u64, ExitStatus)>,
    pub threads: Vec<Thread>,
    /// Those that it started itself.
    programs: Vec<Program>,
    /// The last switch of the recording in an ancestor.
    pub inherited_switch: Option<Switch>,
    /// Of the files that call MPI, in the order in which they were mapped.
    mappings: Vec<Mapping>,
    pub adoption: Option<Adoption>,
    /// When it went on untraced.
    pub left: Option<u64>,
}

/// What was found in a process that had been running before.
pub struct Adoption {
    pub has_mpi: bool,
    pub world: Option<World>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Switch {
    pub time: u64,
    pub on: bool,
}

#[derive(Clone)]
pub struct Mapping {
    pub module: u32,
    pub code: Range<u64>,
    pub bias: u64,
    pub since: u64,
    /// When the process started another program.
    pub until: u64,
}

#[derive(Default)]
pub struct Tree {
    /// In the order of their births.
    pub processes: Vec<Process>,
    pub host: String,
    pub started: u64,
    /// Nanoseconds since 1970 at `started`.
    pub date: u64,
    /// When the recording was last known to be running.
    pub stopped: u64,
    /// It was not cut short.
    pub is_whole: bool,
    /// Those of the whole job.
    pub switches: Vec<Switch>,
    places: FxHashMap<ThreadId, (ProcessIndex, usize)>,
    /// Until they are given to their threads.
    feeds: FxHashMap<ThreadId, Writings>,
    nothing: Program,
}

impl Tree {
    pub fn read(spool: &Spool) -> Result<Self> {
        let start = spool.facts.iter().find_map(|fact| match fact {
            Fact::Started { host, time, date } => Some((host.clone(), *time, *date)),
            _ => None,
        });
        let (host, started, date) = start.unwrap_or_default();
        let mut tree = Self { host, started, date, stopped: started, ..Self::default() };
        for fact in &spool.facts {
            match *fact {
                Fact::Feed { id, .. } => _ = tree.feeds.insert(ThreadId(id), Writings::new(ThreadId(id))),
                Fact::FeedCost { id, time } => {
                    tree.feeds.get_mut(&ThreadId(id)).into_iter().for_each(|feed| feed.cost = time)
                }
                _ => {}
            }
        }
        let mut payload = vec![];
        for &frame in &spool.tree {
            spool.read(frame, &mut payload)?;
            Records(&payload).for_each(|record| _ = tree.apply(record));
        }
        // The recorder warns when it has lost a birth. The thread's calls are kept, as those of a process of its own.
        for thread in spool.callers() {
            if !tree.places.contains_key(&thread) && !tree.feeds.contains_key(&thread) {
                tree.add(thread, started, &Birth::new_zeroed());
            }
        }
        tree.hand_out_feeds(&spool.facts);
        // An archive must have a location, even if the recorder was killed before the job began.
        if tree.processes.is_empty() {
            tree.add(ThreadId(0), started, &Birth::new_zeroed());
        }
        tree.add_facts(&spool.facts);
        Ok(tree)
    }

    pub fn is_attached(&self) -> bool {
        self.processes.iter().any(|process| process.adoption.is_some())
    }

    pub fn process(&self, index: ProcessIndex) -> &Process {
        &self.processes[index.0]
    }

    /// The last program that a process started, or the one that it has from its parent.
    pub fn program(&self, index: ProcessIndex) -> &Program {
        let (mut next, mut before) = (Some(index), u64::MAX);
        while let Some(process) = next.map(|index| self.process(index)) {
            if let Some(program) = process.programs.iter().rfind(|program| program.since <= before) {
                return program;
            }
            (next, before) = (process.parent, process.born);
        }
        &self.nothing
    }

    /// Those that a process has had, its own and those that it was forked with, the latest first.
    pub fn mappings(&self, index: ProcessIndex) -> Vec<Mapping> {
        let (mut all, mut next, mut born, mut replaced) = (vec![], Some(index), u64::MAX, u64::MAX);
        while let Some(process) = next.map(|index| self.process(index)) {
            let starts = || process.programs.iter().map(|program| program.since).filter(|&since| since <= born);
            let own = process.mappings.iter().rev().filter(|mapping| mapping.since <= born);
            all.extend(own.map(|mapping| Mapping {
                until: starts().find(|&since| since > mapping.since).unwrap_or(replaced),
                ..mapping.clone()
            }));
            (replaced, next, born) = (starts().next().unwrap_or(replaced), process.parent, process.born);
        }
        all
    }

    fn apply(&mut self, record: Record<'_>) -> Option<()> {
        let (id, time) = (ThreadId(record.header.thread), record.header.time);
        self.stopped = self.stopped.max(time);
        if record.header.kind == Kind::BIRTH {
            self.add(id, time, &record.read_padded());
            return Some(());
        }
        if let Some(feed) = self.feeds.get_mut(&id) {
            return feed.update(record);
        }
        let &(process, thread) = self.places.get(&id)?;
        let process = &mut self.processes[process.0];
        let thread = &mut process.threads[thread];
        match record.header.kind {
            Kind::EXEC => {
                let exec: Exec = record.read()?;
                let path = CStr::from_bytes_until_nul(&exec.path).ok()?.to_string_lossy().into();
                process.programs.push(Program { since: time, path, ..Program::default() });
            }
            Kind::EXIT => {
                let exit: Exit = record.read_padded();
                thread.name = CStr::from_bytes_until_nul(&exit.name).unwrap_or_default().to_string_lossy().into();
                (thread.ended, thread.probed.tally, thread.probed.unwritten) = (Some(time), exit.tally, vec![]);
                if exit.last != 0 {
                    process.ended = Some((time, ExitStatus::from_raw(exit.status.cast_signed())));
                }
            }
            Kind::TALLY if thread.ended.is_none() => thread.probed.update(record)?,
            _ => {}
        }
        Some(())
    }

    fn add(&mut self, id: ThreadId, born: u64, birth: &Birth) {
        let creator = self.places.get(&ThreadId(birth.parent)).copied();
        let existing = self.places.get(&ThreadId(birth.process)).map(|&(process, _)| process);
        let index = existing.unwrap_or(ProcessIndex(self.processes.len()));
        if existing.is_none() {
            let (pid, parent) = (birth.pid, creator.map(|(process, _)| process));
            let inherited_switch =
                (birth.switched != 0).then_some(Switch { time: birth.switched, on: birth.paused == 0 });
            let (ended, threads, programs, mappings, adoption, left) = Default::default();
            self.processes.push(Process {
                index,
                pid,
                parent,
                born,
                ended,
                threads,
                programs,
                inherited_switch,
                mappings,
                adoption,
                left,
            });
        }
        let threads = &mut self.processes[index.0].threads;
        self.places.insert(id, (index, threads.len()));
        let creator = creator.filter(|&(process, _)| process == index).map(|(_, thread)| thread);
        let (tid, helper) = (birth.tid, birth.helper != 0);
        threads.push(Thread {
            id,
            tid,
            creator,
            helper,
            handle: birth.handle,
            born,
            ended: None,
            probed: Writings::new(id),
            fed: vec![],
            blocked: None,
            name: String::new(),
        });
    }
}

impl Process {
    /// Of the last program that it started itself.
    pub fn own_arguments(&self) -> &[String] {
        self.programs.last().map_or(&[], |program| &program.arguments)
    }

    /// Its program was running before it was born or adopted.
    pub fn began_unseen_at(&self, time: u64) -> bool {
        self.adoption.is_some() || self.programs.first().is_none_or(|program| time < program.since)
    }
}

impl Program {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("unknown program")
    }
}
