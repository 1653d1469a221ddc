//! Adds the recorder's metadata about processes to the tree that the probes' events have built.

use super::{
    host_tree::{HostTree, UNWRITTEN},
    pids::Pids,
    process::{Attach, Mapping, Program, Switch},
};
use rtrace_probes::layout::Creation;
use rtrace_spool::{Metadata, ThreadId};
use rustc_hash::FxHashMap;
use zerocopy::FromZeros;

/// Turns a thread buffer's id into a thread id that has no records.
const NO_STREAM: u32 = 1 << 31;

impl HostTree {
    /// Gives each thread buffer to the latest thread with its tid. If that thread's creation was lost, it becomes a
    /// process of its own.
    pub(super) fn assign_thread_buffers(&mut self, metadata: &[Metadata]) {
        let mut owners: FxHashMap<u32, Vec<(u64, ThreadId)>> = FxHashMap::default();
        for thread in self.processes.iter().flat_map(|process| &process.threads) {
            owners.entry(thread.tid).or_default().push((thread.created, thread.id));
        }
        for entry in metadata {
            let &Metadata::ThreadBuffer { id, pid, tid, time } = entry else { continue };
            let Some(thread_buffer) = self.thread_buffers.remove(&ThreadId(id)) else { continue };
            let owner = owners.get(&tid).and_then(|all| all.iter().filter(|&&(created, _)| created <= time).max());
            let owner = owner.map_or(ThreadId(id ^ NO_STREAM), |&(_, owner)| owner);
            if !self.places.contains_key(&owner) {
                self.add(owner, time, &Creation { pid, tid, ..Creation::new_zeroed() });
            }
            let (process, thread) = self.places[&owner];
            self.processes[process.0].threads[thread].thread_buffers.push(thread_buffer);
        }
    }

    pub(super) fn add_metadata(&mut self, metadata: &[Metadata]) {
        let pids = Pids::new(&self.processes);
        let owner = |pid, time| Some(pids.find(0, pid, time)?.0);
        for entry in metadata {
            match entry {
                Metadata::Attached { pid, time, program, has_mpi, world } => {
                    let Some(process) = owner(*pid, *time) else { continue };
                    let process = &mut self.processes[process];
                    process
                        .programs
                        .insert(0, Program { since: process.created, path: program.clone(), ..Program::default() });
                    process.attach = Some(Attach { has_mpi: *has_mpi, world: world.clone(), was_initialising: false });
                }
                Metadata::Blocked(blocked) => {
                    for process in &mut self.processes {
                        let Some(thread) = process.threads.iter_mut().find(|thread| thread.tid == blocked.tid) else {
                            continue;
                        };
                        thread.blocked = Some(blocked.clone());
                        if let ("MPI_Init" | "MPI_Init_thread", Some(attach)) = (&*blocked.call, &mut process.attach) {
                            // The communicators that were read during `MPI_Init` may be incomplete.
                            (attach.world, attach.was_initialising) = (None, true);
                        }
                        break;
                    }
                }
                &Metadata::Left { pid, time } => {
                    let Some(process) = owner(pid, time) else { continue };
                    self.processes[process].left = Some(time);
                    self.processes[process].threads.iter_mut().for_each(|thread| _ = thread.ended.get_or_insert(time));
                }
                &Metadata::Switched { time, on } => self.recording.switches.push(Switch { time, on }),
                &Metadata::Mapped { pid, time, module, start, end, bias } => {
                    let Some(process) = owner(pid, time) else { continue };
                    let mapping = Mapping { module, code: start..end, bias, since: time, until: u64::MAX };
                    self.processes[process].mappings.push(mapping);
                }
                &Metadata::Stopping { time } => self.recording.stopping = Some(time),
                &Metadata::Stopped { time } => {
                    let recording = &mut self.recording;
                    recording.known_until =
                        if metadata.contains(&Metadata::Full) { time.saturating_sub(UNWRITTEN) } else { time };
                    (recording.stopped, recording.is_whole) = (recording.stopped.max(time), true);
                }
                Metadata::Launch(launch) => {
                    let Some(process) = owner(launch.pid, launch.time) else { continue };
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
