//! Wait states, by the rank and the call path that caused them.

use crate::{
    analysis::Analysis,
    units::{longest_first, seconds},
    waits::Kind,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Serialize)]
pub struct WaitStates {
    pub late_sender: WaitState,
    pub late_receiver: WaitState,
    pub wait_at_barrier: WaitState,
    pub wait_at_nxn: WaitState,
    pub late_broadcast: WaitState,
    pub early_reduce: WaitState,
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
    /// The call in which the other ranks waited longest.
    pub waiting_in: String,
    /// Whether all of the waiting was in that call.
    #[serde(skip)]
    pub is_one_call: bool,
    pub seconds: f64,
    pub count: u64,
}

impl WaitStates {
    /// Each wait state with its name for display.
    pub fn all(&self) -> [(&'static str, &WaitState); 6] {
        [
            ("late sender", &self.late_sender),
            ("late receiver", &self.late_receiver),
            ("wait at barrier", &self.wait_at_barrier),
            ("wait at N×N", &self.wait_at_nxn),
            ("late broadcast", &self.late_broadcast),
            ("early reduce", &self.early_reduce),
        ]
    }
}

pub fn compute(Analysis { trace, waits, .. }: &Analysis) -> WaitStates {
    // The time and count, by (kind, late rank, its call path) and by the region of the waiting call.
    let mut sums = FxHashMap::<_, (i64, u64)>::default();
    for (timeline, waits) in trace.timelines.iter().zip(waits) {
        for wait in waits {
            let cause = (wait.kind, trace.process(wait.cause.location), trace.state(wait.cause).path);
            let sum =
                sums.entry((cause, trace.paths.get(timeline.states[wait.state as usize].path).region)).or_default();
            *sum = (sum.0.saturating_add(wait.length), sum.1 + 1);
        }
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
                    waiting_in: trace.definitions.regions[region as usize].name.clone(),
                    is_one_call: group.len() == 1,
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
        late_sender: state(Kind::LateSender),
        late_receiver: state(Kind::LateReceiver),
        wait_at_barrier: state(Kind::Barrier),
        wait_at_nxn: state(Kind::AllToAll),
        late_broadcast: state(Kind::LateBroadcast),
        early_reduce: state(Kind::EarlyReduce),
    }
}
