//! The control block: a few words of memory that the recorder shares with all of the job's processes.

use crate::{
    arch::{CYCLE_COUNTER_CLOCK_SOURCE, SYNC_SHARED},
    options::Options,
    shared_memory::{self, SharedMemory},
};
use rtrace_probes::layout;
use rustix::thread::futex;
use std::{
    fs::{self, File},
    io,
    mem::offset_of,
    sync::atomic::AtomicU32,
    time::Duration,
};

/// The kernel uses the cycle counter as its clock source only if that has a constant rate, and agrees on all
/// processors.
const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

pub struct ControlBlock {
    pub(super) file: File,
    memory: SharedMemory,
}

impl ControlBlock {
    pub(super) fn new() -> io::Result<Self> {
        let file = shared_memory::file("rtrace-control", size_of::<layout::ControlBlock>())?;
        let memory = SharedMemory::map(&file, size_of::<layout::ControlBlock>(), 0)?;
        let is_steady =
            fs::read_to_string(CLOCK_SOURCE).is_ok_and(|source| source.trim() == CYCLE_COUNTER_CLOCK_SOURCE);
        memory.u32_at(offset_of!(layout::ControlBlock, has_steady_ticks)).store(is_steady.into(), SYNC_SHARED);
        Ok(Self { file, memory })
    }

    /// Tells the probes of a pause or a resume at `time`.
    pub fn switch(&self, time: u64, on: bool) {
        self.memory.u64_at(offset_of!(layout::ControlBlock, switched)).store(time << 1 | u64::from(!on), SYNC_SHARED);
        self.memory.u32_at(offset_of!(layout::ControlBlock, switches)).fetch_add(1, SYNC_SHARED);
    }

    /// Call it before the job starts. With a period, the job's threads sample themselves.
    pub fn configure(&self, options: &Options, period: Option<u32>) {
        self.switch(0, !options.starts_paused);
        self.memory
            .u32_at(offset_of!(layout::ControlBlock, has_budget))
            .store(options.budget.is_some().into(), SYNC_SHARED);
        self.memory.u32_at(offset_of!(layout::ControlBlock, timer_period)).store(period.unwrap_or(0), SYNC_SHARED);
        self.memory.u32_at(offset_of!(layout::ControlBlock, followed)).store(options.followed(), SYNC_SHARED);
    }

    /// Makes patched code stop recording these functions, and ask for their hooks to be removed.
    pub fn drop_functions(&self, ids: &[u32]) {
        for id in ids.iter().filter(|&&id| id < layout::MAX_FUNCTIONS).map(|&id| id as usize) {
            self.memory
                .u64_at(offset_of!(layout::ControlBlock, dropped) + id / 64 * 8)
                .fetch_or(1 << (id % 64), SYNC_SHARED);
        }
    }

    /// The functions that patched code has called, or nothing if `seen` shows that there is no new one.
    pub(super) fn called_functions(&self, seen: &mut u64) -> impl Iterator<Item = u32> + use<'_> {
        let count = self.memory.u64_at(offset_of!(layout::ControlBlock, called_count)).load(SYNC_SHARED);
        let words = if std::mem::replace(seen, count) == count { 0 } else { layout::MAX_FUNCTIONS / 64 };
        (0..words).flat_map(|nth| {
            let word =
                self.memory.u64_at(offset_of!(layout::ControlBlock, called) + 8 * nth as usize).load(SYNC_SHARED);
            (0..u64::BITS - word.leading_zeros()).filter(move |bit| word >> bit & 1 != 0).map(move |bit| 64 * nth + bit)
        })
    }

    /// Makes the probes pass calls straight to MPI, and wakes the drain.
    pub fn stop(&self) {
        self.memory.u32_at(offset_of!(layout::ControlBlock, stopped)).store(1, SYNC_SHARED);
        self.wake_word().store(1, SYNC_SHARED);
        _ = futex::wake(self.wake_word(), futex::Flags::empty(), 1);
    }

    /// Lets the probes see when the calling thread has ended, so that they never wait for a recorder that was killed.
    pub(super) fn tie_to_this_thread(&self) {
        self.memory.lock_for_life(offset_of!(layout::ControlBlock, recorder_lock));
    }

    /// Tells threads that gave up waiting on a full ring that the recorder is running again.
    pub(super) fn end_stall(&self) {
        self.memory.u32_at(offset_of!(layout::ControlBlock, has_stalled)).store(0, SYNC_SHARED);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.memory.u32_at(offset_of!(layout::ControlBlock, stopped)).load(SYNC_SHARED) != 0
    }

    /// Sleeps until a probe wakes the drain. Returns at once if one has done so since the last call.
    pub(super) fn wait(&self, timeout: Duration) {
        _ = futex::wait(self.wake_word(), futex::Flags::empty(), 0, timeout.try_into().ok().as_ref());
        // Unlike a store, the swap shows the drain the records of every thread whose wake-up it clears.
        self.wake_word().swap(0, SYNC_SHARED);
    }

    fn wake_word(&self) -> &AtomicU32 {
        self.memory.u32_at(offset_of!(layout::ControlBlock, wake_futex))
    }
}
