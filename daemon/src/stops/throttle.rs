//! Keeps threads stopped while their ring buffers are nearly full, so that a slow recorder loses nothing.

use nix::unistd::Pid;
use rtrace_probes::layout::STALL_SECONDS;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A recorder that has read nothing from a ring buffer for this long has stalled.
const STALL: Duration = Duration::from_secs(STALL_SECONDS as u64);

#[derive(Default)]
pub struct Throttle {
    /// Each stopped thread's ring buffer, and the time when the thread stopped.
    waiting: FxHashMap<Pid, (u32, Instant)>,
    /// For each ring buffer, the last read position that was seen, and the time when it last changed.
    progress: FxHashMap<u32, (u64, Instant)>,
    /// The time that threads have spent stopped, in all.
    pub waited: Duration,
}

impl Throttle {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn add(&mut self, tid: Pid, ring: u32) {
        self.waiting.insert(tid, (ring, Instant::now()));
    }

    /// For a thread that has ended, or whose id another thread has taken over.
    pub fn forget(&mut self, tid: Pid) {
        self.waiting.remove(&tid);
    }

    /// Returns the threads whose ring buffers have drained below `low_mark`. `positions` gives a buffer's read and
    /// write positions, or `None` to resume its threads in any case. If the recorder has stalled, they resume and lose
    /// records.
    pub fn take_resumable(&mut self, low_mark: u64, positions: impl Fn(u32) -> Option<[u64; 2]>) -> Vec<Pid> {
        let mut answers = FxHashMap::default();
        let mut has_room = |ring| {
            positions(ring).is_none_or(|[read, written]| {
                let last = self.progress.entry(ring).or_insert((read, Instant::now()));
                if last.0 != read {
                    *last = (read, Instant::now());
                }
                written.wrapping_sub(read) < low_mark || last.1.elapsed() >= STALL
            })
        };
        let resumable =
            self.waiting.extract_if(|_, (ring, _)| *answers.entry(*ring).or_insert_with(|| has_room(*ring)));
        resumable.map(|(tid, (_, since))| (self.waited += since.elapsed(), tid).1).collect()
    }
}
