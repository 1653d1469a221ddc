//! One process under observation: its threads, its code and its MPI library.

use super::{
    capture::Capture,
    history::{Functions, History},
    need::{Call, Library},
    queues::{Places, QueueReader},
    sighting::{Sighting, state_in},
    stacks::{Code, StackReader},
};
use crate::{
    arch::STACK_POINTER,
    attach::{Files, LoadedFile, OpenCall},
    process::{Memory, describe_launch},
    sampling::{Snapshot, State as KernelState, ThreadFiles},
};
use nix::unistd::Pid;
use rtrace_hang::{self as hang, State};
use rtrace_probes::calls::call_name;
use rtrace_spool::{Placement, World};
use std::{collections::BTreeMap, fs, path::PathBuf, time::Instant};

pub struct WatchedThread {
    pub files: ThreadFiles,
    id: rtrace_interpreters::Thread,
    pub history: History,
}

pub struct WatchedProcess {
    pub pid: Pid,
    pub program: Option<PathBuf>,
    pub placement: Placement,
    pub memory: Memory,
    pub threads: BTreeMap<u32, WatchedThread>,
    pub functions: Functions,
    /// The rank and the size that the library reports, once it is initialised.
    own_rank: Option<(u32, u32)>,
    loaded: Vec<LoadedFile>,
    code: Code,
    queues: Option<QueueReader>,
    activity: Option<u64>,
    /// How often `find_mpi` has been called.
    searches: u64,
}

impl WatchedProcess {
    pub fn new(pid: Pid) -> Self {
        let (threads, functions, own_rank, loaded, queues, activity) = Default::default();
        let (program, placement) = (fs::read_link(format!("/proc/{pid}/exe")).ok(), describe_launch(pid).placement);
        let (memory, code) = (Memory::of(pid), Code::new(pid));
        Self {
            pid,
            program,
            placement,
            memory,
            threads,
            functions,
            own_rank,
            loaded,
            code,
            queues,
            activity,
            searches: 0,
        }
    }

    fn library(&self) -> Option<&LoadedFile> {
        self.loaded.iter().find(|file| file.parsed.mpi.is_some())
    }

    fn world(&self) -> Option<World> {
        self.library().and_then(|library| library.parsed.mpi.as_ref()?.world(&self.memory, library.bias))
    }

    pub fn has_mpi(&self) -> bool {
        self.library().is_some()
    }

    pub fn rank(&self) -> Option<(u32, u32)> {
        self.own_rank.or(self.placement.rank.zip(self.placement.size))
    }

    /// Looks for the MPI library and its queues, unless it has found them. The process may not have loaded them yet, or
    /// may have none that can be read, so the searches become rare.
    pub fn find_mpi(&mut self, files: &mut Files, places: &mut Places) {
        self.searches += 1;
        let is_due = self.searches.is_power_of_two() || self.own_rank.is_none() && self.searches.is_multiple_of(8);
        if self.activity.is_some() || !is_due {
            return;
        }
        self.loaded = files.loaded_by(self.pid).0;
        let Some(library) = self.library() else { return };
        let functions = library.parsed.binary.with(|image| {
            let calls = image.definitions().filter(|symbol| symbol.name.starts_with("PMPI_"));
            calls.filter_map(|it| Some((call_name(it.name)?.into(), it.address.wrapping_add(library.bias)))).collect()
        });
        let own_rank = self.world().map(|world| (world.world.rank, world.world.size));
        let queues = own_rank.and_then(|_| QueueReader::new(self.pid, &self.memory, library, &self.loaded, places));
        (self.functions, self.own_rank, self.queues) = (functions, own_rank.or(self.own_rank), queues);
        self.activity = self.queues.as_ref().and_then(|queues| queues.activity(&self.memory));
    }

    /// Returns whether the process still has a thread.
    pub fn update_threads(&mut self) -> bool {
        let entries = fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten();
        for tid in entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()) {
            if !self.threads.contains_key(&tid)
                && let Ok(files) = ThreadFiles::open(self.pid, tid)
            {
                let id = rtrace_interpreters::Thread {
                    tid: files.own_id(),
                    is_first: tid.cast_signed() == self.pid.as_raw(),
                };
                self.threads.insert(tid, WatchedThread { files, id, history: History::new(tid, id.is_first) });
            }
        }
        self.threads.retain(|_, thread| !matches!(thread.files.state(), KernelState::Ended));
        !self.threads.is_empty()
    }

    /// Without a capture, the thread is seen only if it sleeps in the kernel.
    pub fn see(&mut self, tid: u32, capture: Option<&Capture>, reader: &mut StackReader<'_>) -> Option<Sighting> {
        let thread = self.threads.get_mut(&tid)?;
        let (registers, stack, state) = match (capture, capture.is_none().then(|| thread.files.state())) {
            (Some(capture), _) => (capture.registers, &capture.stack[..], State::Computing),
            (_, Some(KernelState::Blocked(Some(blocked)))) => {
                (blocked.registers(), &[][..], state_in(&thread.files, &blocked))
            }
            _ => return None,
        };
        let stack = reader.read(&mut self.code, &self.memory, thread.id, &Snapshot { time: 0, registers, stack });
        // The stack of a thread that has woken up meanwhile has changed under the reader.
        let is_valid = capture.is_some()
            || matches!(thread.files.state(), KernelState::Blocked(Some(now)) if now.registers() == registers);
        is_valid.then_some(Sighting { stack, state })
    }

    pub fn remember(&mut self, tid: u32, sighting: Sighting, capture: Option<&Capture>) {
        let Self { threads, memory, loaded, functions, .. } = self;
        let learn = |call: &mut Call| {
            let Some(Capture { registers, stack }) = capture else { return };
            let registers = registers.map(Option::unwrap_or_default);
            memory.with_stack_copy(registers[STACK_POINTER], stack, |memory| {
                let open = OpenCall::find(registers, loaded, memory).filter(|open| open.name == *call.name);
                open.iter().for_each(|open| call.learn(|arg| open.argument(arg)));
            });
        };
        if let Some(thread) = threads.get_mut(&tid) {
            thread.history.add(sighting, functions, learn);
        }
    }

    /// Notes whether the rank has posted a receive since the last call.
    pub fn check_activity(&mut self) {
        let activity = self.queues.as_ref().and_then(|queues| queues.activity(&self.memory));
        if std::mem::replace(&mut self.activity, activity).is_some_and(|before| Some(before) != activity) {
            self.threads.values_mut().for_each(|thread| thread.history.note_move());
        }
    }

    /// What the process has been doing since `start`. The names of its sightings must have been prepared.
    pub fn conclude(&self, start: Instant, host: &str, names: &StackReader<'_>) -> hang::Process {
        let (memory, world) = (&self.memory, self.world());
        let known = self.queues.as_ref().zip(world.as_ref());
        let queues = known.map(|(reader, world)| reader.read(memory, world)).unwrap_or_default();
        let library = known.map(|(reader, world)| Library { memory, reader, world, queues: &queues });
        let thread = |thread: &WatchedThread| {
            let (state, sighting) = thread.history.conclude(start, library.as_ref());
            hang::Thread { stack: sighting.map(|sighting| names.frames(&sighting.stack)).unwrap_or_default(), state }
        };
        let comm = |comm: &rtrace_spool::Comm| {
            let &rtrace_spool::Comm { context, leader, rank, size, .. } = comm;
            hang::Comm { context, leader, rank, size, name: comm.name.clone() }
        };
        hang::Process {
            host: host.into(),
            pid: self.pid.as_raw(),
            rank: self.rank(),
            world: self.placement.job.clone(),
            comms: world.iter().flat_map(|world| &world.others).map(comm).collect(),
            threads: self.threads.values().map(thread).collect(),
            pending: queues.pending.iter().map(|pending| pending.operation).collect(),
            unexpected: queues.unexpected.clone(),
        }
    }
}
