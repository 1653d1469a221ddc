//! Measures what each rank spends its time on, for `rtrace top`.

use super::{breakpoints::Breakpoint, observer::Observer, sighting::Sighting};
use crate::{
    arch::HARDWARE_BREAKPOINTS,
    clock::now,
    sampling::{Delivery, PerfRing},
};
use nix::unistd::{Pid, gethostname};
use rtrace_hang::{Frame, State};
use rtrace_probes::calls::POLLS;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::{
    thread,
    time::{Duration, Instant},
};

const ROUND: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(25);
/// The pauses between looks are this many times as long as the looks, at least.
const PAUSE_FACTOR: u32 = 4;
/// A thread that is in the same MPI call after this time is waiting there.
const WAIT_TIME: Duration = Duration::from_millis(1);
/// The weight that the earlier rounds keep. One round alone has too few looks.
const MEMORY: f64 = 0.7;
const MAX_FUNCTIONS: usize = 10;
const SENDS: [&str; 8] = [
    "MPI_Send",
    "MPI_Isend",
    "MPI_Sendrecv",
    "MPI_Ssend",
    "MPI_Issend",
    "MPI_Bsend",
    "MPI_Rsend",
    "MPI_Sendrecv_replace",
];
/// A breakpoint costs microseconds at each hit, so it stops after this many.
const MAX_HITS: u64 = 1000;

/// What one process has been doing in the last seconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    pub host: String,
    pub pid: i32,
    pub rank: Option<u32>,
    /// The shares of computing, of short MPI calls, and of waiting or sleeping.
    pub shares: [f64; 3],
    /// The calls a second that send a message, and whether there are more than were counted.
    pub sends: Option<(f64, bool)>,
    /// The innermost functions of the program and the MPI calls, with their shares, largest first.
    pub functions: Vec<(String, f64)>,
    /// Each thread's latest stack, outermost frame first.
    pub stacks: Vec<Vec<Frame>>,
}

#[derive(Default)]
struct Sums {
    looks: [f64; 3],
    functions: FxHashMap<String, f64>,
    /// By function: the rate, and whether its count was cut off.
    sends: FxHashMap<&'static str, (f64, bool)>,
}

#[derive(Default)]
pub struct Meter(FxHashMap<Pid, Sums>);

/// A thread's sighting, and whether it was in the same MPI call a moment later.
type Seen = (Pid, u32, Sighting, bool);

struct Counter {
    pid: Pid,
    name: &'static str,
    ring: PerfRing,
    since: u64,
}

impl Meter {
    /// Takes about a second. The result is empty once the job has ended.
    pub fn measure(&mut self, observer: &mut Observer<'_>) -> Vec<Activity> {
        observer.find_processes();
        self.0.retain(|&pid, _| observer.processes.iter().any(|process| process.pid == pid));
        let (mut seen, groups) = (vec![], SENDS.chunks(HARDWARE_BREAKPOINTS - 1));
        for names in groups.clone() {
            let (counters, start) = (start_counting(observer, names), Instant::now());
            while start.elapsed() < ROUND / groups.len() as u32 {
                let before = Instant::now();
                seen.extend(look_twice(observer));
                thread::sleep((before.elapsed() * PAUSE_FACTOR).clamp(LOOK_INTERVAL, ROUND));
            }
            counters.into_iter().for_each(|counter| self.add_count(counter));
        }
        observer.stacks.prepare_names(seen.iter().map(|(_, _, sighting, _)| &sighting.stack), true);
        let mut by_process = FxHashMap::<Pid, Vec<&Seen>>::default();
        seen.iter().for_each(|it| by_process.entry(it.0).or_default().push(it));
        let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let activity = |process: &super::process::WatchedProcess| {
            let (own, sums) =
                (by_process.remove(&process.pid).unwrap_or_default(), self.0.entry(process.pid).or_default());
            sums.add(&own, |sighting| observer.stacks.frames(&sighting.stack));
            let latest = |&tid: &u32| own.iter().rfind(|it| it.1 == tid).map(|it| observer.stacks.frames(&it.2.stack));
            let total = sums.looks.iter().sum::<f64>().max(f64::MIN_POSITIVE);
            let mut functions: Vec<_> =
                sums.functions.iter().map(|(name, looks)| (name.clone(), looks / total)).collect();
            functions.sort_by(|one, other| other.1.total_cmp(&one.1));
            functions.truncate(MAX_FUNCTIONS);
            Activity {
                host: host.clone(),
                pid: process.pid.as_raw(),
                rank: process.rank().map(|(rank, _)| rank),
                shares: sums.looks.map(|looks| looks / total),
                sends: sums.sends.values().copied().reduce(|one, other| (one.0 + other.0, one.1 || other.1)),
                functions,
                stacks: process.threads.keys().filter_map(latest).collect(),
            }
        };
        observer.processes.iter().map(activity).collect()
    }

    fn add_count(&mut self, Counter { pid, name, mut ring, since }: Counter) {
        let (mut until, hits) = (now(), ring.count());
        ring.drain(|delivery| {
            if let Delivery::Sample(snapshot, _) = delivery {
                until = snapshot.time;
            }
        });
        let rate = hits as f64 * 1e9 / until.saturating_sub(since).max(1) as f64;
        self.0.entry(pid).or_default().sends.insert(name, (rate, hits >= MAX_HITS));
    }
}

/// Counts the calls of each rank's first thread.
fn start_counting(observer: &Observer<'_>, names: &[&'static str]) -> Vec<Counter> {
    let wanted = observer.processes.iter().flat_map(|process| names.iter().map(move |&name| (process, name)));
    let start = |(process, name): (&super::process::WatchedProcess, &'static str)| {
        let ring =
            PerfRing::for_breakpoint(process.pid.as_raw().cast_unsigned(), *process.functions.get(name)?, MAX_HITS);
        Some(Counter { pid: process.pid, name, ring: ring.ok()?, since: now() })
    };
    wanted.filter_map(start).collect()
}

fn look_twice(observer: &mut Observer<'_>) -> Vec<Seen> {
    let (mut seen, mut later) = (vec![], FxHashMap::default());
    observer.see_all(|process, tid, sighting, _| seen.push((process.pid, tid, sighting, false)));
    if seen.iter().any(|(_, _, sighting, _)| sighting.stack.call.is_some()) {
        // Without these, many short calls from one place look like one long call.
        let on_return =
            |&(_, tid, ref it, _): &Seen| Some((tid, Breakpoint::set(tid, it.stack.call.as_ref()?.return_address?)?));
        let returns: Vec<_> = seen.iter().filter_map(on_return).collect();
        thread::sleep(WAIT_TIME);
        let returned: Vec<_> =
            returns.into_iter().filter(|(_, breakpoint)| breakpoint.is_hit()).map(|(tid, _)| tid).collect();
        observer.see_all(|_, tid, sighting, _| later.extend(sighting.stack.call.map(|call| (tid, call))));
        returned.iter().for_each(|tid| _ = later.remove(tid));
    }
    seen.iter_mut().for_each(|(_, tid, sighting, stays)| {
        *stays = later.get(tid).is_some_and(|it| Some(it) == sighting.stack.call.as_ref())
    });
    seen
}

impl Sums {
    /// Threads that only sleep count if they are the process's first, or run the program's own code.
    fn add(&mut self, seen: &[&Seen], frames: impl Fn(&Sighting) -> Vec<Frame>) {
        self.looks.iter_mut().chain(self.functions.values_mut()).for_each(|looks| *looks *= MEMORY);
        self.functions.retain(|_, looks| *looks > 0.01);
        for &&(pid, tid, ref sighting @ Sighting { ref stack, ref state }, stays) in seen {
            let is_running = matches!(state, State::Computing);
            let is_worker = tid.cast_signed() == pid.as_raw() || stack.is_in_openmp() || stack.has_program();
            if !is_running && !is_worker {
                continue;
            }
            let kind = match &stack.call {
                Some(call) if is_running && !stays && !POLLS.contains(&&*call.name) => 1,
                None if is_running && !stack.is_in_openmp() => 0,
                _ => 2,
            };
            self.looks[kind] += 1.0;
            let frames = frames(sighting);
            let shown = frames.iter().rfind(|frame| !frame.is_runtime || stack.call.is_some()).or(frames.last());
            shown.into_iter().for_each(|frame| *self.functions.entry(frame.function.clone()).or_default() += 1.0);
        }
    }
}
