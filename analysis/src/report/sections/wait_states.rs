//! Wait states, by the rank and the call path that caused them.

use crate::{
    analysis::Analysis,
    trace::NONE,
    units::{longest_first, seconds},
    waits::Kind,
};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};

/// The kinds that are reported, each with its JSON key and its name for display.
const KINDS: [(Kind, &str, &str); 19] = [
    (Kind::LateSender, "late_sender", "late sender"),
    (Kind::LateReceiver, "late_receiver", "late receiver"),
    (Kind::Barrier, "wait_at_barrier", "wait at barrier"),
    (Kind::AllToAll, "wait_at_nxn", "wait at N×N"),
    (Kind::LateBroadcast, "late_broadcast", "late broadcast"),
    (Kind::EarlyReduce, "early_reduce", "early reduce"),
    (Kind::EarlyScan, "early_scan", "early scan"),
    (Kind::Neighbours, "wait_for_neighbours", "wait for neighbours"),
    (Kind::Creation, "wait_at_creation", "wait at creation"),
    (Kind::Fence, "wait_at_fence", "wait at fence"),
    (Kind::LatePost, "late_post", "late post"),
    (Kind::EarlyWait, "early_wait", "early wait"),
    (Kind::LockContention, "lock_contention", "lock contention"),
    (Kind::File, "wait_at_file_call", "wait at file call"),
    (Kind::TeamBarrier, "wait_at_openmp_barrier", "wait at OpenMP barrier"),
    (Kind::IdleThread, "idle_threads", "idle threads"),
    (Kind::ThreadLock, "wait_for_lock", "wait for lock"),
    (Kind::Gpu, "wait_for_gpu", "wait for GPU"),
    (Kind::IdleGpu, "idle_gpu", "idle GPU"),
];

/// The name for display of the kind with this number.
pub fn kind_name(number: usize) -> &'static str {
    let unreported = if number == Kind::IdleStream as usize { "idle stream" } else { "wait in MPI_Finalize" };
    KINDS.iter().find(|(kind, ..)| *kind as usize == number).map_or(unreported, |&(.., name)| name)
}

pub struct WaitStates {
    /// In the order of `KINDS`.
    states: [WaitState; KINDS.len()],
    pub(crate) finalize_seconds: f64,
    /// The most that any thread waits in polls.
    pub(crate) longest_polling_seconds: f64,
}

impl Serialize for WaitStates {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(KINDS.iter().map(|&(_, key, _)| key).zip(&self.states))
    }
}

#[derive(Default, Serialize)]
pub struct WaitState {
    /// Summed over the ranks that wait.
    pub seconds: f64,
    pub count: u64,
    pub causes: Vec<Cause>,
}

#[derive(Serialize)]
pub struct Cause {
    /// The rank that arrived late. `call_path` and `call_site` are those of its late call.
    pub rank: u32,
    pub call_path: Vec<String>,
    pub call_site: Option<String>,
    /// The call in which the other ranks waited longest. Empty for idle threads and GPUs.
    pub waiting_in: String,
    pub seconds: f64,
    pub count: u64,
}

impl WaitStates {
    /// Each wait state with its name for display.
    pub fn all(&self) -> [(&'static str, &WaitState); KINDS.len()] {
        std::array::from_fn(|nth| (KINDS[nth].2, &self.states[nth]))
    }
}

pub fn compute(Analysis { trace, waits, .. }: &Analysis) -> WaitStates {
    // The time and count, by (kind, late rank, its call path) and by the region of the waiting call.
    let mut sums = FxHashMap::<_, (i64, u64)>::default();
    for (class, &(time, count)) in &waits.by_class {
        let waiting_in = if class.waiting_call == NONE { NONE } else { trace.paths.get(class.waiting_call).region };
        let sum = sums.entry(((class.kind, class.late_process, class.late_call), waiting_in)).or_default();
        *sum = (sum.0.saturating_add(time), sum.1 + count);
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by_key(|&((cause, region), (time, _))| (cause, std::cmp::Reverse(time), region));
    let state = |wanted: Kind| {
        let groups = sums.chunk_by(|one, other| one.0.0 == other.0.0).filter(|group| group[0].0.0.0 == wanted);
        let mut causes: Vec<_> = groups
            .map(|group| {
                let (((_, rank, path), region), _) = group[0];
                Cause {
                    rank,
                    call_path: trace.names(path),
                    call_site: trace.call_site(path),
                    waiting_in: trace
                        .definitions
                        .regions
                        .get(region as usize)
                        .map(|call| call.name.clone())
                        .unwrap_or_default(),
                    seconds: group.iter().map(|(_, (time, _))| seconds(*time)).sum(),
                    count: group.iter().map(|(_, (_, count))| count).sum(),
                }
            })
            .collect();
        longest_first(&mut causes, |cause| cause.seconds);
        WaitState {
            seconds: causes.iter().fold(0.0, |sum, cause| sum + cause.seconds),
            count: causes.iter().map(|cause| cause.count).sum(),
            causes,
        }
    };
    WaitStates {
        states: KINDS.map(|(kind, ..)| state(kind)),
        finalize_seconds: state(Kind::Finalize).seconds,
        longest_polling_seconds: seconds(waits.by_location.iter().map(|own| own.in_polls).max().unwrap_or(0)),
    }
}
