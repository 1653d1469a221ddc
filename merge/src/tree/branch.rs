//! The part of the tree that one spool has.

use super::{Process, ProcessIndex, Program, Recording, Switch, Thread, Writings};
use crate::hosts::Host;
use anyhow::Result;
use rtrace_probes::{
    Record, Records,
    layout::{Creation, Exec, Exit, Kind},
};
use rtrace_spool::{Metadata, ThreadId};
use rustc_hash::FxHashMap;
use std::{ffi::CStr, os::unix::process::ExitStatusExt, process::ExitStatus};
use zerocopy::FromZeros;

/// The nanoseconds, at most, that a record takes to reach the spool.
pub const UNWRITTEN: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct Branch {
    pub processes: Vec<Process>,
    pub recording: Recording,
    pub places: FxHashMap<ThreadId, (ProcessIndex, usize)>,
    /// Until they are given to their threads.
    pub thread_buffers: FxHashMap<ThreadId, Writings>,
}

impl Branch {
    pub fn read(&Host { ref spool, started, .. }: &Host) -> Result<Self> {
        let mut tree = Self::default();
        tree.recording.stopped = started;
        for metadata in &spool.metadata {
            match *metadata {
                Metadata::ThreadBuffer { id, .. } => {
                    _ = tree.thread_buffers.insert(ThreadId(id), Writings::new(ThreadId(id)))
                }
                Metadata::ThreadBufferCost { id, time } => tree
                    .thread_buffers
                    .get_mut(&ThreadId(id))
                    .into_iter()
                    .for_each(|thread_buffer| thread_buffer.cost = time),
                _ => {}
            }
        }
        let mut payload = vec![];
        for &frame in &spool.tree {
            spool.read(frame, &mut payload)?;
            Records(&payload).for_each(|record| _ = tree.apply(record));
        }
        // The recorder warns when it has lost a creation. The thread's calls are kept, as those of a process of its own.
        for thread in spool.callers() {
            if !tree.places.contains_key(&thread) && !tree.thread_buffers.contains_key(&thread) {
                tree.add(thread, started, &Creation::new_zeroed());
            }
        }
        tree.hand_out_thread_buffers(&spool.metadata);
        // An archive must have a location, even if the recorder was killed before the job began.
        if tree.processes.is_empty() {
            tree.add(ThreadId(0), started, &Creation::new_zeroed());
        }
        tree.recording.horizon = tree.recording.stopped.saturating_sub(UNWRITTEN);
        tree.add_metadata(&spool.metadata);
        Ok(tree)
    }

    fn apply(&mut self, record: Record<'_>) -> Option<()> {
        let (id, time) = (ThreadId(record.header.thread), record.header.time);
        self.recording.stopped = self.recording.stopped.max(time);
        if record.header.kind == Kind::CREATION {
            self.add(id, time, &record.read_padded());
            return Some(());
        }
        if let Some(thread_buffer) = self.thread_buffers.get_mut(&id) {
            return thread_buffer.update(record);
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

    pub fn add(&mut self, id: ThreadId, born: u64, creation: &Creation) {
        let creator = self.places.get(&ThreadId(creation.parent)).copied();
        let existing = self.places.get(&ThreadId(creation.process)).map(|&(process, _)| process);
        let index = existing.unwrap_or(ProcessIndex(self.processes.len()));
        if existing.is_none() {
            let (pid, parent) = (creation.pid, creator.map(|(process, _)| process));
            let inherited_switch =
                (creation.switched != 0).then_some(Switch { time: creation.switched, on: creation.paused == 0 });
            let (ended, threads, programs, mappings, attach, left) = Default::default();
            self.processes.push(Process {
                index,
                host: 0,
                pid,
                parent,
                born,
                ended,
                threads,
                programs,
                inherited_switch,
                mappings,
                attach,
                left,
            });
        }
        let threads = &mut self.processes[index.0].threads;
        self.places.insert(id, (index, threads.len()));
        let creator = creator.filter(|&(process, _)| process == index).map(|(_, thread)| thread);
        let (tid, helper) = (creation.tid, creation.helper != 0);
        threads.push(Thread {
            id,
            tid,
            creator,
            helper,
            handle: creation.handle,
            born,
            ended: None,
            probed: Writings::new(id),
            fed: vec![],
            blocked: None,
            name: String::new(),
        });
    }
}
