//! The recorder's end of a thread buffer: one thread's ring of packed records, and the state in front of it.
//!
//! The thread publishes its records by advancing the head, and the recorder frees their space by advancing the tail.
//! When the thread has ended, another may use the buffer. Each use is a stream of its own in the spool.

use super::process_table::{ClientThread, write_exit};
use crate::{
    arch::{READ_SHARED, WRITE_SHARED, acquire_fence},
    clock::now,
    shared_memory::{self, SharedMemory},
    spool::SpoolWriter,
};
use rtrace_probes::{
    Record,
    layout::{
        self, BufferUse, Header, Kind, MARKS, OpenCall, THREAD_BUFFER_CALLERS, THREAD_BUFFER_CALLERS_AT,
        THREAD_BUFFER_STATE_BYTES, THREAD_BUFFER_USES, THREAD_BUFFER_USES_AT, Tally,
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
    /// The stream of the thread that is using the buffer.
    pub id: ThreadId,
    /// That thread's id in the process tree, if the drain must write its exit.
    thread: Option<ThreadId>,
    /// The number of that use, and the ring's head when it began.
    nth_use: u64,
    first_byte: u64,
    /// The use has ended, and all of it has been written.
    pub is_idle: bool,
    client: ClientThread,
    memory: SharedMemory,
    ring_bytes: u64,
    tail: u64,
    callers: u64,
}

fn use_offset(nth: u64) -> usize {
    THREAD_BUFFER_USES_AT as usize + (nth % u64::from(THREAD_BUFFER_USES)) as usize * size_of::<BufferUse>()
}

impl ThreadBuffer {
    /// Also begins the buffer's first use.
    pub fn new(ring_bytes: u32, client: ClientThread, spool: &SpoolWriter) -> io::Result<(Self, File)> {
        let file = shared_memory::file("rtrace-buffer", STATE_BYTES + ring_bytes as usize)?;
        let memory = SharedMemory::map(&file, STATE_BYTES, ring_bytes as usize)?;
        let fields = [
            (offset_of!(layout::ThreadBuffer, ring_bytes), ring_bytes),
            (offset_of!(layout::ThreadBuffer, mark), client.tid % MARKS),
            (offset_of!(layout::ThreadBuffer, pid), client.pid),
            (offset_of!(layout::ThreadBuffer, use_count), 1),
        ];
        fields.into_iter().for_each(|(at, value)| memory.u64_at(at).store(value.into(), WRITE_SHARED));
        let (tid, is_new, ring_bytes) = (client.tid, client.is_new, ring_bytes.into());
        let (thread, nth_use, first_byte, is_idle, tail, callers) = Default::default();
        let mut buffer =
            Self { id: ThreadId(0), thread, nth_use, first_byte, is_idle, client, memory, ring_bytes, tail, callers };
        buffer.begin_stream(spool, tid, now(), is_new);
        Ok((buffer, file))
    }

    fn begin_stream(&mut self, spool: &SpoolWriter, tid: u32, time: u64, is_new_thread: bool) {
        self.thread = is_new_thread.then(|| self.client.write_creation(spool, tid, time)).flatten();
        (self.id, self.is_idle) = (self.client.ids.next_stream(), false);
        spool.write_metadata(&Metadata::ThreadBuffer { id: self.id.0, pid: self.client.pid, tid, time });
    }

    fn field(&self, offset: usize) -> u64 {
        self.memory.u64_at(offset).load(READ_SHARED)
    }

    /// A thread that outlives the recording keeps its buffer mapped, but has no use for the ring's memory.
    pub fn free_ring(&mut self) {
        self.memory.discard(STATE_BYTES, self.ring_bytes as usize);
    }

    pub fn head(&self) -> u64 {
        self.field(HEAD)
    }

    /// The use after the current one, once another thread has begun it.
    pub fn next_use(&self) -> Option<BufferUse> {
        let later = self.field(offset_of!(layout::ThreadBuffer, use_count)).wrapping_sub(self.nth_use + 1);
        (1..=THREAD_BUFFER_USES.into()).contains(&later).then(|| self.memory.copy(use_offset(self.nth_use + 1)))
    }

    pub fn begin_use(&mut self, next: BufferUse, spool: &SpoolWriter) {
        (self.nth_use, self.first_byte) = (self.nth_use + 1, next.first_byte);
        self.begin_stream(spool, next.tid, next.began, true);
        self.memory.u64_at(offset_of!(layout::ThreadBuffer, finished_uses)).store(self.nth_use, WRITE_SHARED);
    }

    /// When the current use ended, with its thread or with the process.
    pub fn ended(&self) -> Option<u64> {
        let ended = self.field(use_offset(self.nth_use) + offset_of!(BufferUse, ended));
        Some(ended).filter(|&time| time != 0).or(self.client.exit_time.get().copied())
    }

    /// Whether no thread will use the buffer again.
    pub fn is_closed(&self) -> bool {
        self.field(offset_of!(layout::ThreadBuffer, is_closed)) != 0 || self.client.exit_time.get().is_some()
    }

    /// Writes what the current use has cost, and its thread's exit if that has `ended`.
    pub fn end_use(&mut self, ended: Option<u64>, spool: &SpoolWriter) {
        let (state, own): (layout::ThreadBuffer, BufferUse) =
            (self.memory.copy(0), self.memory.copy(use_offset(self.nth_use)));
        let total = state.tally.traps.wrapping_mul(state.event_cost).wrapping_add(state.waited);
        let time = if own.ended == 0 { total.wrapping_sub(state.earlier_cost) } else { u64::from(own.cost) << 10 };
        spool.write_metadata(&Metadata::ThreadBufferCost { id: self.id.0, time });
        if let Some((thread, time)) = self.thread.zip(ended) {
            write_exit(spool, thread, time, None);
        }
        self.is_idle = true;
    }

    /// Nanoseconds that recording one event takes.
    pub fn event_cost(&self) -> u64 {
        self.field(offset_of!(layout::ThreadBuffer, event_cost))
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
        let (mut record, head) = (vec![], tally.written_bytes);
        tally.written_bytes = head.wrapping_sub(self.first_byte);
        Record::encode(
            header(Kind::TALLY, time.unwrap_or_else(now), 0),
            &[tally.as_bytes(), &buffered].concat()[..],
            &mut record,
        );
        Some((head, record))
    }

    /// How long its threads have waited for space in the ring.
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.memory.u64_at(offset_of!(layout::ThreadBuffer, waited)).load(READ_SHARED))
    }
}
