//! Looks up the return addresses that return probes have replaced: see `probes/bpf/returns.h`.

use crate::shared_memory::SharedMemory;
use rtrace_probes::layout::{RETURN_BUCKETS, RETURN_KEY_FACTOR, ReturnBucket, SavedReturn};
use std::{fs::File, io, os::fd::OwnedFd};

pub struct SavedReturns(SharedMemory);

pub enum Replaced {
    Address(u64),
    /// Later calls have pushed the entry out. These are their return addresses.
    Overwritten(Vec<u64>),
}

impl SavedReturns {
    pub fn map(map: OwnedFd) -> io::Result<Self> {
        SharedMemory::map(&File::from(map), RETURN_BUCKETS as usize * size_of::<ReturnBucket>(), 0).map(Self)
    }

    /// The return address that the thread had at the stack address `slot` at `time`.
    pub fn find(&self, tid: u32, slot: u64, time: u64) -> Replaced {
        let key = u64::from(tid).wrapping_mul(RETURN_KEY_FACTOR).wrapping_add(slot);
        let index = (key.wrapping_mul(RETURN_KEY_FACTOR) >> 32) as usize % RETURN_BUCKETS as usize;
        let bucket: ReturnBucket = self.0.copy(index * size_of::<ReturnBucket>());
        let own = || bucket.entries.iter().filter(|entry| entry.key == key);
        match own().filter(|entry| entry.since <= time).max_by_key(|entry| entry.since) {
            Some(&SavedReturn { address, .. }) => Replaced::Address(address),
            None => Replaced::Overwritten(own().map(|entry| entry.address).collect()),
        }
    }
}
