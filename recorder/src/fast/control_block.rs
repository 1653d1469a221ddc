//! The control block: a few words of memory that the recorder shares with all of the job's processes.

use crate::{
    arch::{CYCLE_COUNTER_CLOCK_SOURCE, SYNC_SHARED, full_fence},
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

    /// Tells the probes of a pause or a resume, so that they do not fold polls across it.
    pub fn note_switch(&self) {
        self.memory.u32_at(offset_of!(layout::ControlBlock, switches)).fetch_add(1, SYNC_SHARED);
    }

    /// Call it before the job starts. With a period, the job's threads sample themselves.
    pub fn announce_sampling(&self, timer_period: Option<u32>) {
        self.memory.u32_at(offset_of!(layout::ControlBlock, is_sampled)).store(1, SYNC_SHARED);
        self.memory
            .u32_at(offset_of!(layout::ControlBlock, timer_period))
            .store(timer_period.unwrap_or(0), SYNC_SHARED);
    }

    /// Makes the probes pass calls straight to MPI, and wakes the drain.
    pub(super) fn stop(&self) {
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
        self.wake_word().store(0, SYNC_SHARED);
        // The rings must be read after the reset, or a wake-up for records that came in between would be lost.
        full_fence();
    }

    fn wake_word(&self) -> &AtomicU32 {
        self.memory.u32_at(offset_of!(layout::ControlBlock, wake_futex))
    }
}
