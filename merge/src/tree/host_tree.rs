//! Builds the processes and threads of one spool from its tree events.

use super::process::{Process, ProcessIndex, Program, Recording, StreamState, Switch, Thread};
use crate::hosts::Host;
use anyhow::Result;
use rtrace_probes::layout::Creation;
use rtrace_spool::{Event, EventBuffer, Metadata, Stamped, ThreadId, Unwritten, checkpoint::Checkpoint};
use rustc_hash::FxHashMap;
use std::{ffi::CStr, os::unix::process::ExitStatusExt, process::ExitStatus};
use zerocopy::FromZeros;

/// The most nanoseconds that a record takes to reach the spool.
pub const UNWRITTEN: u64 = 1_000_000_000;

#[derive(Default)]
pub(super) struct HostTree {
    pub processes: Vec<Process>,
    pub recording: Recording,
    /// Each thread's process, and its index among that process's threads.
    pub places: FxHashMap<ThreadId, (ProcessIndex, usize)>,
    /// The thread buffers that have not been assigned to their threads yet.
    pub thread_buffers: FxHashMap<ThreadId, StreamState>,
}

impl HostTree {
    pub fn read(host: &Host) -> Result<Self> {
        let (mut tree, spool, started) = (Self::default(), &host.spool, host.started);
        tree.recording.stopped = started.max(host.since());
        for entry in &spool.metadata {
            match *entry {
                Metadata::ThreadBuffer { id, .. } => {
                    _ = tree.thread_buffers.insert(ThreadId(id), StreamState::new(ThreadId(id)))
                }
                Metadata::ThreadBufferCost { id, time } => tree
                    .thread_buffers
                    .get_mut(&ThreadId(id))
                    .into_iter()
                    .for_each(|thread_buffer| thread_buffer.cost = time),
                _ => {}
            }
        }
        let mut events = EventBuffer::default();
        for &frame in &spool.tree {
            events.load(spool, frame)?;
            events.iter().for_each(|event| _ = tree.apply(event));
        }
        // The recorder warns if it has lost a thread's creation. Keep the calls of such a thread, as a process of its
        // own.
        let expired = host.checkpoint().into_iter().flat_map(|checkpoint| &checkpoint.streams);
        for thread in spool.callers().chain(expired.map(|rest| ThreadId(rest.stream))) {
            if !tree.places.contains_key(&thread) && !tree.thread_buffers.contains_key(&thread) {
                tree.add(thread, started, &Creation::new_zeroed());
            }
        }
        tree.assign_thread_buffers(&spool.metadata);
        // An archive must have a location, even if the recorder was killed before the job began.
        if tree.processes.is_empty() {
            tree.add(ThreadId(0), started, &Creation::new_zeroed());
        }
        tree.recording.known_until = tree.recording.stopped.saturating_sub(UNWRITTEN);
        tree.assign_samples(&spool.metadata);
        tree.add_metadata(&spool.metadata);
        host.checkpoint().inspect(|checkpoint| tree.resume(checkpoint));
        Ok(tree)
    }

    fn resume(&mut self, checkpoint: &Checkpoint) {
        let rests: FxHashMap<_, _> = checkpoint.streams.iter().map(|rest| (rest.stream, rest)).collect();
        let states: FxHashMap<_, _> = checkpoint.threads.iter().map(|state| (state.thread, state)).collect();
        for thread in self.processes.iter_mut().flat_map(|process| &mut process.threads) {
            for stream in thread.streams_mut() {
                rests.get(&stream.rest.stream).inspect(|&&rest| stream.rest = rest.clone());
            }
            thread.kept = states.get(&thread.id.0).map(|state| {
                // No stream of calls has this id.
                let mut kept = StreamState::new(ThreadId(0));
                kept.rest.head = state.kept.clone();
                (kept, state.counted_until)
            });
        }
    }

    fn apply(&mut self, Stamped { time, thread: id, event }: Stamped<'_>) -> Option<()> {
        self.recording.stopped = self.recording.stopped.max(time);
        if let Event::Creation(creation) = event {
            self.add(id, time, &creation.get());
            return Some(());
        }
        if let Some(thread_buffer) = self.thread_buffers.get_mut(&id) {
            let Event::Tally { tally, unwritten } = event else { return None };
            thread_buffer.unwritten = Unwritten { tally: tally.get(), events: unwritten.into() };
            return Some(());
        }
        let &(process, thread) = self.places.get(&id)?;
        let process = &mut self.processes[process.0];
        let thread = &mut process.threads[thread];
        match event {
            Event::Exec(path) => {
                process.programs.push(Program { since: time, path: path.get().into(), ..Program::default() })
            }
            Event::Exit(exit) => {
                let exit = exit.get();
                thread.name = CStr::from_bytes_until_nul(&exit.name).unwrap_or_default().to_string_lossy().into();
                thread.ended = Some(time);
                thread.kernel_stream.unwritten = Unwritten { tally: exit.tally, events: EventBuffer::default() };
                if exit.last != 0 {
                    process.ended = Some((time, ExitStatus::from_raw(exit.status.cast_signed())));
                }
            }
            Event::Tally { tally, unwritten } if thread.ended.is_none() => {
                thread.kernel_stream.unwritten = Unwritten { tally: tally.get(), events: unwritten.into() };
            }
            _ => {}
        }
        Some(())
    }

    pub fn add(&mut self, id: ThreadId, created: u64, creation: &Creation) {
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
                created,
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
            created,
            ended: None,
            kernel_stream: StreamState::new(id),
            thread_buffers: vec![],
            kept: None,
            samples: vec![],
            blocked: None,
            name: String::new(),
        });
    }
}
