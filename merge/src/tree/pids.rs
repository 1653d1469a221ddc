//! Finds processes by pid, allowing for the kernel's reuse of pids.

use super::process::{Process, ProcessIndex};
use rustc_hash::FxHashMap;

/// The creation times and indexes of the processes with each host and pid.
pub struct Pids(FxHashMap<(usize, u32), Vec<(u64, ProcessIndex)>>);

impl Pids {
    pub fn new(processes: &[Process]) -> Self {
        let mut owners = FxHashMap::<_, Vec<_>>::default();
        for process in processes {
            owners.entry((process.host, process.pid)).or_default().push((process.created, process.index));
        }
        Self(owners)
    }

    /// The last process with this pid that was created by `time`.
    pub fn find(&self, host: usize, pid: u32, time: u64) -> Option<ProcessIndex> {
        self.0.get(&(host, pid))?.iter().rfind(|&&(created, _)| created <= time).map(|&(_, process)| process)
    }
}
