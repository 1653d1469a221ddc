//! The archive's global definitions, with dense indices in place of OTF2's references.

use super::{files::File, gpu::Device, role::Role, sample::SampleKind, stacks::Stacks};
use rtrace_otf2::{CommRef, FileRef, GroupRef, IoHandleRef, LocationRef, RegionRef, StringRef};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RegionKind {
    Function,
    Mpi,
    Task,
    Iteration,
    /// A call on a file, apart from MPI's.
    Io,
    /// A call on a pipe or a socket between the job's processes.
    Message,
    /// The thread waits for other threads or a GPU, or its runtime or the kernel is working.
    Overhead,
}

impl RegionKind {
    /// Whether the region may send or receive messages, and wait for them.
    #[inline]
    pub fn communicates(self) -> bool {
        matches!(self, Self::Mpi | Self::Message)
    }
}

#[derive(Clone)]
pub struct Region {
    pub name: String,
    pub kind: RegionKind,
    pub lifecycle: Option<Lifecycle>,
    pub role: Role,
    pub file: Option<String>,
    pub line: u32,
}

/// A call that starts or ends MPI. The queries `MPI_Initialized` and `MPI_Finalized` are not among them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifecycle {
    Init,
    Finalize,
    SessionInit,
    SessionFinalize,
}

impl Lifecycle {
    /// Also accepts the Fortran spellings that other tracers record, such as `mpi_init_`.
    pub fn of(name: &str) -> Option<Self> {
        let calls = [
            ("MPI_Init", Self::Init),
            ("MPI_Init_thread", Self::Init),
            ("MPI_Finalize", Self::Finalize),
            ("MPI_Session_init", Self::SessionInit),
            ("MPI_Session_finalize", Self::SessionFinalize),
        ];
        let name = name.trim_end_matches('_');
        calls.into_iter().find(|(call, _)| call.eq_ignore_ascii_case(name)).map(|(_, lifecycle)| lifecycle)
    }
}

/// An OTF2 location group, with those of its contexts on GPUs. MPI ranks have the lowest indices, in rank order.
pub struct Process {
    pub name: String,
    pub node: String,
    pub is_rank: bool,
    /// The parent process.
    pub creator: Option<u32>,
    pub locations: std::ops::Range<u32>,
}

/// An OTF2 location, which is a thread or a GPU's stream.
pub struct Location {
    pub id: LocationRef,
    pub name: String,
    pub process: u32,
    pub events: u64,
    pub scheduling: Scheduling,
    /// For a stream, an index into `Definitions::devices`.
    pub device: Option<u32>,
}

/// What the scheduler has counted for a thread. It is all zeros without samples.
#[derive(Default)]
pub struct Scheduling {
    /// The nanoseconds on a processor, and those spent waiting for one.
    pub running: u64,
    pub run_queue: u64,
    /// The processors that the thread may use, such as `0-3,8`, and how many the host has.
    pub processors: String,
    pub host_processors: u64,
}

pub struct Counter {
    pub name: String,
    pub unit: String,
    pub scale: f64,
    /// Each value is a total since the start.
    pub is_total: bool,
}

#[derive(Default)]
pub struct Definitions {
    pub nanoseconds_per_tick: f64,
    pub first_tick: u64,
    /// The length of the run, in ticks.
    pub ticks: u64,
    pub strings: FxHashMap<u32, String>,
    pub processes: Vec<Process>,
    /// Both are sorted by process. A process's streams follow its threads.
    pub locations: Vec<Location>,
    pub devices: Vec<Device>,
    /// Regions with the same name and kind are merged. Index 0 represents any region that the archive does not define.
    pub regions: Vec<Region>,
    /// Maps a region's OTF2 id to its index in `regions`.
    pub(super) region_numbers: FxHashMap<u32, u32>,
    /// For each communicator, the process of each rank: one list, or two for an intercommunicator, or none for
    /// `MPI_COMM_SELF`.
    pub(super) comms: FxHashMap<CommRef, Vec<Vec<u32>>>,
    /// The processes of each group. One-sided synchronisation names its peers by group.
    pub groups: FxHashMap<GroupRef, Vec<u32>>,
    /// The handles of the files that a communicator has opened.
    pub shared_files: FxHashMap<IoHandleRef, (FileRef, CommRef)>,
    /// The file of each handle.
    pub files: FxHashMap<IoHandleRef, File>,
    /// The id of the string that names the interface of system calls, or `NONE`.
    pub system_interface: u32,
    pub counters: Vec<Counter>,
    /// For each metric id, the index in `counters` of each of its values.
    pub metrics: FxHashMap<u32, Vec<u32>>,
    /// Attribute ids by name.
    pub attributes: FxHashMap<String, u32>,
    /// The id of the parameter `Predecessor`, which records a task's dependencies.
    pub predecessor: Option<u32>,
    /// The id of Score-P's parameter `callsite id`.
    pub launch_site: Option<u32>,
    pub stacks: Stacks,
    /// Maps a calling context's OTF2 id to its index in `stacks`.
    pub context_numbers: FxHashMap<u32, u32>,
    /// The ids of the parameters whose events are samples.
    pub sample_kinds: FxHashMap<u32, SampleKind>,
}

impl Definitions {
    #[inline(always)]
    pub fn nanoseconds(&self, ticks: u64) -> i64 {
        // This is within `ALWAYS`. Only a damaged archive has larger times.
        const MAX_TIME: f64 = 2e18;
        let since = ticks.wrapping_sub(self.first_tick).cast_signed();
        if self.nanoseconds_per_tick == 1.0 {
            return since.clamp(-MAX_TIME as i64, MAX_TIME as i64);
        }
        (since as f64 * self.nanoseconds_per_tick).clamp(-MAX_TIME, MAX_TIME) as i64
    }

    #[inline(always)]
    pub fn region_number(&self, id: RegionRef) -> u32 {
        self.region_numbers.get(&id.0).copied().unwrap_or(0)
    }

    pub fn text(&self, id: StringRef) -> String {
        self.strings.get(&id.0).cloned().unwrap_or_default()
    }

    /// The processes that ranks in `comm` refer to, as seen from `process`: for an intercommunicator, the remote group.
    /// Returns `None` for `MPI_COMM_SELF` and for an undefined communicator.
    pub fn peers(&self, comm: CommRef, process: u32) -> Option<&[u32]> {
        match &self.comms.get(&comm)?[..] {
            [own, other] if own.contains(&process) => Some(other),
            sides => sides.first().map(Vec::as_slice),
        }
    }

    /// The name to use in a sentence, such as "rank 3".
    pub fn process_name(&self, process: u32) -> String {
        match &self.processes[process as usize] {
            Process { name, .. } if name.starts_with("MPI Rank") => name.replacen("MPI Rank", "rank", 1),
            Process { is_rank: true, .. } => format!("rank {process}"),
            Process { name, .. } => name.clone(),
        }
    }

    /// A process's first thread goes by the name of the process.
    pub fn location_name(&self, location: u32) -> String {
        let Location { name, process, .. } = &self.locations[location as usize];
        let is_first = self.processes[*process as usize].locations.start == location;
        if is_first { self.process_name(*process) } else { format!("{}, {name}", self.process_name(*process)) }
    }
}
