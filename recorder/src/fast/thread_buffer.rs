//! The recorder's end of a thread buffer: one thread's ring of packed records, and the state in front of it.
//!
//! The thread publishes its records by advancing the head, and the recorder frees their space by advancing the tail.

use super::process_table::{ClientThread, ExitTime};
use crate::{
    arch::{READ_SHARED, WRITE_SHARED, acquire_fence},
    clock::now,
    shared_memory::{self, SharedMemory},
};
use rtrace_probes::{
    Record,
    layout::{
        self, Header, Kind, MARKS, OpenCall, THREAD_BUFFER_CALLERS, THREAD_BUFFER_CALLERS_AT,
        THREAD_BUFFER_STATE_BYTES, Tally,
    },
};
use rtrace_spool::{Metadata, ThreadId};
use std::{fs::File, io, mem::offset_of, time::Duration};
use zerocopy::IntoBytes;

const STATE_BYTES: usize = THREAD_BUFFER_STATE_BYTES as usize;
const HEAD: usize = offset_of!(layout::ThreadBuffer, tally) + offset_of!(Tally, written_bytes);
/// Small enough for a piece to stay in the processor's cache while it is checksummed and written.
const PIECE_BYTES: u64 = 256 << 10;
/// How often `tally` tries to get a consistent copy. A thread that is always in the probes soon publishes its records.
const ATTEMPTS: usize = 1000;

pub struct ThreadBuffer {
    pub id: ThreadId,
    /// The thread's id in the process tree, if the drain must write its exit.
    pub thread: Option<ThreadId>,
    process: ExitTime,
    memory: SharedMemory,
    ring_bytes: u64,
    tail: u64,
    callers: u64,
}

impl ThreadBuffer {
    pub fn new(id: ThreadId, ring_bytes: u32, client: ClientThread) -> io::Result<(Self, File)> {
        let file = shared_memory::file("rtrace-buffer", STATE_BYTES + ring_bytes as usize)?;
        let memory = SharedMemory::map(&file, STATE_BYTES, ring_bytes as usize)?;
        memory.u64_at(offset_of!(layout::ThreadBuffer, ring_bytes)).store(ring_bytes.into(), WRITE_SHARED);
        memory.u64_at(offset_of!(layout::ThreadBuffer, mark)).store((client.tid % MARKS).into(), WRITE_SHARED);
        memory.u32_at(offset_of!(layout::ThreadBuffer, id)).store(id.0, WRITE_SHARED);
        let ClientThread { thread, exit_time: process, .. } = client;
        Ok((Self { id, thread, process, memory, ring_bytes: ring_bytes.into(), tail: 0, callers: 0 }, file))
    }

    pub fn head(&self) -> u64 {
        self.memory.u64_at(HEAD).load(READ_SHARED)
    }

    /// When the thread or its process ended.
    pub fn ended(&self) -> Option<u64> {
        let closed = self.memory.u64_at(offset_of!(layout::ThreadBuffer, closed)).load(READ_SHARED);
        Some(closed).filter(|&time| time != 0).or(self.process.get().copied())
    }

    /// Passes the records up to `head` to `keep`, until that returns false. Returns false if `head` is impossible,
    /// which means that the job has overwritten it.
    pub fn take(&mut self, head: u64, mut keep: impl FnMut(&[u8]) -> bool) -> bool {
        let is_valid = head.wrapping_sub(self.tail) <= self.ring_bytes;
        while is_valid && self.tail != head {
            let bytes = head.wrapping_sub(self.tail).min(PIECE_BYTES);
            if !keep(self.memory.bytes(STATE_BYTES + (self.tail % self.ring_bytes) as usize, bytes as usize)) {
                break;
            }
            self.tail += bytes;
            self.memory.u64_at(offset_of!(layout::ThreadBuffer, tail)).store(self.tail, WRITE_SHARED);
        }
        is_valid
    }

    /// The return addresses of the thread's MPI calls, or nothing if there is no new one since the last call.
    pub fn callers(&mut self) -> impl Iterator<Item = u64> {
        let count = self.memory.u64_at(offset_of!(layout::ThreadBuffer, callers)).load(READ_SHARED);
        let slots = if std::mem::replace(&mut self.callers, count) == count { 0 } else { THREAD_BUFFER_CALLERS };
        let slot = |nth| self.memory.u64_at((THREAD_BUFFER_CALLERS_AT + 8 * nth) as usize).load(READ_SHARED);
        (0..slots).map(slot).filter(|&address| address != 0)
    }

    /// The head, and a matching TALLY record with what the thread has not yet published. `time` is when the thread
    /// ended, if it has. The state is read as a seqlock: `version` is odd while the thread changes it.
    pub fn tally(&self, time: Option<u64>) -> Option<(u64, Vec<u8>)> {
        let version = || self.memory.u64_at(offset_of!(layout::ThreadBuffer, version)).load(READ_SHARED);
        let attempt = |_| {
            let (before, state) = (version(), self.memory.copy::<layout::ThreadBuffer>(0));
            let call = self.memory.copy::<OpenCall>(size_of::<layout::ThreadBuffer>());
            acquire_fence();
            (before % 2 == 0 && before == version()).then_some((state.tally, call))
        };
        let (mut tally, call) = (0..ATTEMPTS).find_map(attempt)?;
        let header = |kind, time, detail| Header { time, thread: self.id.0, detail, kind, words: 0 };
        let mut buffered = vec![];
        // The thread has ended inside a polling call, which it has not recorded yet.
        if time.is_some() && call.sp != 0 && call.announced == 0 && tally.lost.since == 0 {
            if tally.polls.count > 0 {
                Record::encode(header(Kind::POLLS, tally.polls.first, 0), &tally.polls, &mut buffered);
            }
            let body = [call.origin.as_bytes(), call.arguments.as_bytes()].concat();
            Record::encode(header(Kind::CALL, call.entered, call.id as u16), &body[..], &mut buffered);
            tally.polls.count = 0;
        }
        let mut record = vec![];
        Record::encode(
            header(Kind::TALLY, time.unwrap_or_else(now), 0),
            &[tally.as_bytes(), &buffered].concat()[..],
            &mut record,
        );
        Some((tally.written_bytes, record))
    }

    /// How long the thread has waited for space in the ring.
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.memory.u64_at(offset_of!(layout::ThreadBuffer, waited)).load(READ_SHARED))
    }

    /// A lower bound on the time that recording has cost the thread.
    pub fn cost(&self) -> Metadata {
        let state: layout::ThreadBuffer = self.memory.copy(0);
        Metadata::ThreadBufferCost {
            id: self.id.0,
            time: state.tally.traps.saturating_mul(state.clock_cost).saturating_add(state.waited),
        }
    }
}
