//! The job's processes and threads, on all hosts.

mod host_tree;
mod metadata;
pub mod pids;
mod process;
mod samples;

pub use process::{
    Attach, Mapping, Process, ProcessIndex, Program, Recording, SampleStream, StreamState, Switch, Thread,
};

use crate::hosts::Host;
use anyhow::Result;
use host_tree::HostTree;
use rayon::prelude::*;

#[derive(Default)]
pub struct Tree {
    /// Sorted by host, and then by creation.
    pub processes: Vec<Process>,
    /// By host.
    pub recordings: Vec<Recording>,
    /// The program of a process whose exec was not recorded.
    nothing: Program,
}

impl Tree {
    pub fn read(hosts: &[Host]) -> Result<Self> {
        let mut tree = Self::default();
        for (host, branch) in hosts.par_iter().map(HostTree::read).collect::<Result<Vec<_>>>()?.into_iter().enumerate()
        {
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

    /// Unlike `read`, this starts no threads.
    pub fn of_one(host: &Host) -> Result<Self> {
        let HostTree { processes, recording, .. } = HostTree::read(host)?;
        Ok(Self { processes, recordings: vec![recording], ..Self::default() })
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
            (next, before) = (process.parent, process.created);
        }
        &self.nothing
    }

    /// All of a process's mappings, including those that it inherited by fork, latest first.
    pub fn mappings(&self, index: ProcessIndex) -> Vec<Mapping> {
        let (mut all, mut next, mut created, mut replaced) = (vec![], Some(index), u64::MAX, u64::MAX);
        while let Some(process) = next.map(|index| self.process(index)) {
            let starts = || process.programs.iter().map(|program| program.since).filter(|&since| since <= created);
            let own = process.mappings.iter().rev().filter(|mapping| mapping.since <= created);
            all.extend(own.map(|mapping| Mapping {
                until: starts().find(|&since| since > mapping.since).unwrap_or(replaced),
                ..mapping.clone()
            }));
            (replaced, next, created) = (starts().next().unwrap_or(replaced), process.parent, process.created);
        }
        all
    }
}
