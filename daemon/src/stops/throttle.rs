//! Keeps threads stopped while their rings are nearly full, so that a slow recorder loses nothing.

use nix::unistd::Pid;
use rtrace_probes::layout::STALL_SECONDS;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

const STALL: Duration = Duration::from_secs(STALL_SECONDS as u64);

#[derive(Default)]
pub struct Throttle {
    /// Each thread's ring, and since when it waits.
    waiting: FxHashMap<Pid, (u32, Instant)>,
    /// For each ring, how far it had been read when last seen to move, and when that was.
    progress: FxHashMap<u32, (u64, Instant)>,
    pub waited: Duration,
}

impl Throttle {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn add(&mut self, tid: Pid, ring: u32) {
        self.waiting.insert(tid, (ring, Instant::now()));
    }

    /// For a thread that has ended, or whose id another has taken over.
    pub fn forget(&mut self, tid: Pid) {
        self.waiting.remove(&tid);
    }

    /// Returns the threads that may go on. `positions` gives how far a ring has been read and written, or `None` to let
    /// its threads go. If the recorder has stalled, they go on too, and lose records.
    pub fn take_free(&mut self, low_mark: u64, positions: impl Fn(u32) -> Option<[u64; 2]>) -> Vec<Pid> {
        let mut verdicts = FxHashMap::default();
        let mut is_free = |ring| {
            positions(ring).is_none_or(|[read, written]| {
                let last = self.progress.entry(ring).or_insert((read, Instant::now()));
                if last.0 != read {
                    *last = (read, Instant::now());
                }
                written.wrapping_sub(read) < low_mark || last.1.elapsed() >= STALL
            })
        };
        let free = self.waiting.extract_if(|_, (ring, _)| *verdicts.entry(*ring).or_insert_with(|| is_free(*ring)));
        free.map(|(tid, (_, since))| (self.waited += since.elapsed(), tid).1).collect()
    }
}
