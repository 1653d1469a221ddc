//! What all the job's processes share with the recorder.

use super::memory::{self, Shared};
use rtrace_probes::layout;
use rustix::thread::futex;
use std::{
    fs::{self, File},
    io,
    mem::offset_of,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

/// The kernel keeps time by the cycle counter only if that is invariant, and the same on all processors.
const CLOCK_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

pub struct ControlBlock {
    pub(super) file: File,
    memory: Shared,
}

impl ControlBlock {
    pub(super) fn new() -> io::Result<Self> {
        let file = memory::file("rtrace-control", size_of::<layout::ControlBlock>())?;
        let memory = Shared::map(&file, size_of::<layout::ControlBlock>(), 0)?;
        let is_steady = fs::read_to_string(CLOCK_SOURCE).is_ok_and(|source| source.trim() == "tsc");
        memory.half_word(offset_of!(layout::ControlBlock, has_steady_ticks)).store(is_steady.into(), SeqCst);
        Ok(Self { file, memory })
    }

    pub fn note_switch(&self) {
        self.memory.half_word(offset_of!(layout::ControlBlock, switches)).fetch_add(1, SeqCst);
    }

    /// From now on calls go straight to MPI.
    pub(super) fn stop(&self) {
        self.memory.half_word(offset_of!(layout::ControlBlock, stopped)).store(1, SeqCst);
        self.bell().store(1, SeqCst);
        _ = futex::wake(self.bell(), futex::Flags::empty(), 1);
    }

    /// Lets the probes see when this thread has ended, so that none waits for a recorder that has been killed.
    pub(super) fn tie_to_this_thread(&self) {
        self.memory.lock_for_life(offset_of!(layout::ControlBlock, recorder_lock));
    }

    /// Threads with a full ring wait for the recorder again.
    pub(super) fn end_stall(&self) {
        self.memory.half_word(offset_of!(layout::ControlBlock, has_stalled)).store(0, SeqCst);
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.memory.half_word(offset_of!(layout::ControlBlock, stopped)).load(SeqCst) != 0
    }

    /// Returns at once if it has been rung since the last time.
    pub(super) fn await_bell(&self, timeout: Duration) {
        _ = futex::wait(self.bell(), futex::Flags::empty(), 0, timeout.try_into().ok().as_ref());
        self.bell().store(0, SeqCst);
    }

    fn bell(&self) -> &AtomicU32 {
        self.memory.half_word(offset_of!(layout::ControlBlock, bell))
    }
}
