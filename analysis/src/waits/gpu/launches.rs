//! Finds the call that has launched a kernel or a copy. An archive does not say, so they are paired in their order.

use crate::trace::{GpuCall, GpuRole, GpuWork, Operation};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A GPU that has nothing else to do starts work within this many nanoseconds of its launch.
pub const MAX_LATENCY: i64 = 200_000;
/// A runtime blocks the host long before so many launches are outstanding.
const MAX_QUEUED: usize = 1 << 16;

/// The launches whose work has not begun, by whether that is a copy and by their call site.
#[derive(Default)]
pub struct Launches(FxHashMap<(bool, Option<u64>), VecDeque<Operation<GpuCall>>>);

impl Launches {
    pub fn add(&mut self, call: Operation<GpuCall>) {
        let queue = self.0.entry((call.what.role != GpuRole::Launch, call.what.site)).or_default();
        if queue.len() == MAX_QUEUED {
            queue.pop_front();
        }
        queue.push_back(call);
    }

    /// All streams have been idle until `time`, so the work of launches long before that is not in the archive. Those
    /// would otherwise take the place of all later ones.
    pub fn drop_unused(&mut self, time: i64) {
        let is_old = |call: &Operation<GpuCall>| call.posted.end < time - MAX_LATENCY;
        // If no launch is recent, something else has held up the GPU, such as another process.
        if self.0.values().any(|queue| queue.back().is_some_and(|call| !is_old(call))) {
            self.0.values_mut().for_each(|queue| queue.retain(|call| !is_old(call)));
            self.0.retain(|_, queue| !queue.is_empty());
        }
    }

    /// If the work's own GPU `was_idle` for long, older launches are for other GPUs.
    pub fn take(&mut self, work: &Operation<GpuWork>, was_idle: bool) -> Option<Operation<GpuCall>> {
        let queue = self.0.get_mut(&(work.what.copy.is_some(), work.what.site))?;
        let old = queue.partition_point(|call| was_idle && call.posted.end < work.posted.start - MAX_LATENCY);
        queue.remove(if old < queue.len() { old } else { 0 })
    }
}
