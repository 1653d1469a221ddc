//! Adds up how long each process has waited for rtrace, for the summary's estimate of the overhead.

use super::writer::SpoolWriter;
use crate::clock::now;
use nix::unistd::Pid;
use parking_lot::Mutex;
use rtrace_spool::Metadata;
use rustc_hash::FxHashMap;

/// This many entries always fit in one frame of the spool.
const PER_FRAME: usize = 1024;

/// For each process: the time of its last stall, and nanoseconds.
#[derive(Default)]
pub struct Stalls(Mutex<FxHashMap<Pid, (u64, u64)>>);

impl Stalls {
    pub fn add(&self, pid: Pid, nanoseconds: u64) {
        let mut all = self.0.lock();
        let (time, sum) = all.entry(pid).or_default();
        (*time, *sum) = (now(), *sum + nanoseconds);
    }

    pub fn write(&self, spool: &SpoolWriter) {
        let all: Vec<_> = self.0.lock().drain().map(|(pid, (time, sum))| (pid.as_raw() as u32, time, sum)).collect();
        all.chunks(PER_FRAME).for_each(|stalls| spool.write_metadata(&Metadata::Stalls { stalls: stalls.into() }));
    }
}
