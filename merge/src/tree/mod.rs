//! The job's processes and threads.

mod branch;
mod metadata;

use crate::hosts::Host;
use anyhow::Result;
use branch::Branch;
use rayon::prelude::*;
use rtrace_probes::{Record, layout::Tally};
use rtrace_spool::{Blocked, Placement, ThreadId, World};
use std::{ops::Range, process::ExitStatus};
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
    /// For a thread buffer: the nanoseconds that it has cost.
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
    /// Its spool's place among all.
    pub host: usize,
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
    pub attach: Option<Attach>,
    /// When it went on untraced.
    pub left: Option<u64>,
}

/// What was found in a process that had been running before.
pub struct Attach {
    pub has_mpi: bool,
    pub world: Option<World>,
    /// It was inside `MPI_Init`.
    pub was_initialising: bool,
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

/// What holds for all the processes of one spool.
#[derive(Default)]
pub struct Recording {
    /// When it was last known to be running.
    pub stopped: u64,
    /// Until this time it has the calls of all threads. After it, their records end one by one.
    pub horizon: u64,
    /// It was not cut short.
    pub is_whole: bool,
    /// Those of the whole job.
    pub switches: Vec<Switch>,
}

#[derive(Default)]
pub struct Tree {
    /// By host, and there in the order of their creations.
    pub processes: Vec<Process>,
    /// By host.
    pub recordings: Vec<Recording>,
    nothing: Program,
}

impl Tree {
    pub fn read(hosts: &[Host]) -> Result<Self> {
        let mut tree = Self::default();
        for (host, branch) in hosts.par_iter().map(Branch::read).collect::<Result<Vec<_>>>()?.into_iter().enumerate() {
            let before = tree.processes.len();
            let moved = |ProcessIndex(own)| ProcessIndex(before + own);
            let graft = |process: Process| Process {
                host,
                index: moved(process.index),
                parent: process.parent.map(moved),
                ..process
            };
            tree.processes.extend(branch.processes.into_iter().map(graft));
            tree.recordings.push(branch.recording);
        }
        Ok(tree)
    }

    pub fn recording(&self, process: &Process) -> &Recording {
        &self.recordings[process.host]
    }

    pub fn is_whole(&self) -> bool {
        self.recordings.iter().all(|recording| recording.is_whole)
    }

    pub fn is_attached(&self) -> bool {
        self.processes.iter().any(|process| process.attach.is_some())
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
}

impl Process {
    /// Of the last program that it started itself.
    pub fn own_arguments(&self) -> &[String] {
        self.programs.last().map_or(&[], |program| &program.arguments)
    }

    /// Its program was running before it was born or attached.
    pub fn began_unseen_at(&self, time: u64) -> bool {
        self.attach.is_some() || self.programs.first().is_none_or(|program| time < program.since)
    }
}

impl Program {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("unknown program")
    }
}
