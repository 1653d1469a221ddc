//! Takes a running thread's samples from the preloaded library's timer: see `probes/preload/timer.h`.

use super::snapshot::{Delivery, Snapshot};
use crate::{
    arch::{READ_SHARED, WRITE_SHARED},
    shared_memory::{self, SharedMemory},
};
use procfs::KernelVersion;
use rtrace_daemon::protocol::Registers;
use rtrace_probes::layout::{SNAPSHOT_STACK_BYTES, SNAPSHOTS, SnapshotRing, StackSnapshot};
use std::{fs::File, io, mem::offset_of};

pub struct TimerRing {
    memory: SharedMemory,
    tail: u64,
    lost: u64,
}

impl TimerRing {
    /// On older kernels the timer's signal can arrive inside a system call, and make it fail with `EINTR`. No test of
    /// the feature is possible, short of provoking that.
    pub fn is_harmless() -> bool {
        KernelVersion::current().is_ok_and(|version| version >= KernelVersion::new(5, 10, 0))
    }

    /// Also returns the memfd for the thread.
    pub fn new() -> io::Result<(Self, File)> {
        let file = shared_memory::file("rtrace-samples", size_of::<SnapshotRing>())?;
        Ok((Self { memory: SharedMemory::map(&file, size_of::<SnapshotRing>(), 0)?, tail: 0, lost: 0 }, file))
    }

    pub(super) fn drain(&mut self, mut deliver: impl FnMut(Delivery<'_>)) {
        let word = |at: usize| self.memory.u64_at(at).load(READ_SHARED);
        let (head, lost) = (word(offset_of!(SnapshotRing, head)), word(offset_of!(SnapshotRing, lost)));
        // The job can write anything here.
        for nth in (self.tail..head).take(SNAPSHOTS as usize) {
            let start = offset_of!(SnapshotRing, snapshots)
                + (nth % u64::from(SNAPSHOTS)) as usize * size_of::<StackSnapshot>();
            let bytes = word(start + offset_of!(StackSnapshot, stack_bytes)).min(SNAPSHOT_STACK_BYTES.into());
            let snapshot = Snapshot {
                time: word(start + offset_of!(StackSnapshot, time)),
                registers: self.memory.copy::<Registers>(start + offset_of!(StackSnapshot, registers)).map(Some),
                stack: self.memory.bytes(start + offset_of!(StackSnapshot, stack), bytes as usize),
            };
            deliver(Delivery::Sample(&snapshot, word(start + offset_of!(StackSnapshot, cpu_time))));
        }
        self.memory.u64_at(offset_of!(SnapshotRing, tail)).store(head, WRITE_SHARED);
        if lost > self.lost {
            deliver(Delivery::Lost(lost - self.lost));
        }
        (self.tail, self.lost) = (head, lost);
    }
}
