//! The job's processes and threads.

use anyhow::{Context, Result, ensure};
use rtrace_probes::{
    Record, Records,
    layout::{Birth, Exec, Exit, Kind, Tally},
};
use rtrace_spool::{Fact, Placement, Spool, ThreadId};
use rustc_hash::FxHashMap;
use std::{ffi::CStr, os::unix::process::ExitStatusExt, process::ExitStatus};
use zerocopy::FromZeros;

const EMPTY: &str = "the spool ends before the job began, so there is nothing to keep";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessIndex(pub usize);

pub struct Thread {
    pub id: ThreadId,
    pub tid: u32,
    /// Its place among the process's threads.
    pub creator: Option<usize>,
    /// The MPI library started it.
    pub helper: bool,
    pub born: u64,
    pub ended: Option<u64>,
    pub tally: Tally,
    /// The records that went with `tally`.
    pub unwritten: Vec<u8>,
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
    places: FxHashMap<ThreadId, (ProcessIndex, usize)>,
    nothing: Program,
}

impl Tree {
    pub fn read(spool: &Spool) -> Result<Self> {
        let start = spool.facts.iter().find_map(|fact| match fact {
            Fact::Started { host, time, date } => Some((host.clone(), *time, *date)),
            _ => None,
        });
        let (host, started, date) = start.context(EMPTY)?;
        let mut tree = Self { host, started, date, stopped: started, ..Self::default() };
        let mut payload = vec![];
        for &frame in &spool.tree {
            spool.read(frame, &mut payload)?;
            Records(&payload).for_each(|record| _ = tree.apply(record));
        }
        // The recorder warns when it has lost a birth. The thread's calls are kept, as those of a process of its own.
        for thread in spool.callers() {
            if !tree.places.contains_key(&thread) {
                tree.add(thread, started, &Birth::new_zeroed());
            }
        }
        ensure!(!tree.processes.is_empty(), EMPTY);
        tree.add_facts(&spool.facts);
        Ok(tree)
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

    fn apply(&mut self, record: Record<'_>) -> Option<()> {
        let (id, time) = (ThreadId(record.header.thread), record.header.time);
        self.stopped = self.stopped.max(time);
        if record.header.kind == Kind::BIRTH {
            self.add(id, time, &record.read()?);
            return Some(());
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
                let exit: Exit = record.read()?;
                (thread.ended, thread.tally, thread.unwritten) = (Some(time), exit.tally, vec![]);
                if exit.last != 0 {
                    process.ended = Some((time, ExitStatus::from_raw(exit.status.cast_signed())));
                }
            }
            Kind::TALLY if thread.ended.is_none() => {
                (thread.tally, thread.unwritten) = (record.read()?, record.body[size_of::<Tally>()..].into())
            }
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
            self.processes.push(Process { index, pid, parent, born, ended: None, threads: vec![], programs: vec![] });
        }
        let threads = &mut self.processes[index.0].threads;
        self.places.insert(id, (index, threads.len()));
        let creator = creator.filter(|&(process, _)| process == index).map(|(_, thread)| thread);
        let (tid, helper, tally) = (birth.tid, birth.helper != 0, Tally::new_zeroed());
        threads.push(Thread { id, tid, creator, helper, born, ended: None, tally, unwritten: vec![] });
    }

    fn add_facts(&mut self, facts: &[Fact]) {
        let mut bearers: FxHashMap<u32, Vec<usize>> = FxHashMap::default();
        self.processes.iter().for_each(|process| bearers.entry(process.pid).or_default().push(process.index.0));
        for fact in facts {
            match fact {
                Fact::Stopped { time } => (self.stopped, self.is_whole) = (self.stopped.max(*time), true),
                Fact::Launch(launch) => {
                    // A reused pid names the latest of its bearers.
                    let mut bearers = bearers.get(&launch.pid).into_iter().flatten();
                    let Some(&process) = bearers.rfind(|&&at| self.processes[at].born <= launch.time) else { continue };
                    let mut programs = self.processes[process].programs.iter_mut();
                    if let Some(program) = programs.rfind(|program| program.since <= launch.time) {
                        (program.arguments, program.placement) = (launch.arguments.clone(), launch.placement.clone());
                    }
                }
                _ => {}
            }
        }
    }
}

impl Program {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("unknown program")
    }
}
