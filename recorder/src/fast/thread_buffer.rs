//! One thread's ring, and the state beside it.

use super::{
    census::{Ending, Visitor},
    memory::{self, Shared},
};
use crate::journal::now;
use rtrace_probes::{
    Record,
    layout::{
        self, Header, Kind, MARKS, OpenCall, THREAD_BUFFER_CALLERS, THREAD_BUFFER_CALLERS_AT,
        THREAD_BUFFER_STATE_BYTES, Tally,
    },
};
use rtrace_spool::{Metadata, ThreadId};
use std::{
    fs::File,
    io,
    mem::offset_of,
    sync::atomic::Ordering::{Acquire, Release},
    time::Duration,
};
use zerocopy::IntoBytes;

const STATE_BYTES: usize = THREAD_BUFFER_STATE_BYTES as usize;
const HEAD: usize = offset_of!(layout::ThreadBuffer, tally) + offset_of!(Tally, written_bytes);
/// A piece stays in the processor's cache while it is summed and written.
const PIECE_BYTES: u64 = 256 << 10;
/// A thread that is never seen outside the probes is busy enough to publish what it has by itself.
const ATTEMPTS: usize = 1000;

pub struct ThreadBuffer {
    pub id: ThreadId,
    /// The thread's own id, where nobody else reports its end.
    pub thread: Option<ThreadId>,
    process: Ending,
    memory: Shared,
    ring_bytes: u64,
    tail: u64,
    callers: u64,
}

impl ThreadBuffer {
    pub fn new(id: ThreadId, ring_bytes: u32, visitor: Visitor) -> io::Result<(Self, File)> {
        let file = memory::file("rtrace-buffer", STATE_BYTES + ring_bytes as usize)?;
        let memory = Shared::map(&file, STATE_BYTES, ring_bytes as usize)?;
        memory.word(offset_of!(layout::ThreadBuffer, ring_bytes)).store(ring_bytes.into(), Release);
        memory.word(offset_of!(layout::ThreadBuffer, mark)).store((visitor.tid % MARKS).into(), Release);
        memory.half_word(offset_of!(layout::ThreadBuffer, id)).store(id.0, Release);
        let Visitor { thread, ending: process, .. } = visitor;
        Ok((Self { id, thread, process, memory, ring_bytes: ring_bytes.into(), tail: 0, callers: 0 }, file))
    }

    pub fn head(&self) -> u64 {
        self.memory.word(HEAD).load(Acquire)
    }

    /// When its thread ended.
    pub fn ended(&self) -> Option<u64> {
        let closed = self.memory.word(offset_of!(layout::ThreadBuffer, closed)).load(Acquire);
        Some(closed).filter(|&time| time != 0).or(self.process.get().copied())
    }

    /// Hands out all up to `head`, for as long as `keep` takes it. False if the job has overwritten the head.
    pub fn take(&mut self, head: u64, mut keep: impl FnMut(&[u8]) -> bool) -> bool {
        let is_sound = head.wrapping_sub(self.tail) <= self.ring_bytes;
        while is_sound && self.tail != head {
            let bytes = head.wrapping_sub(self.tail).min(PIECE_BYTES);
            if !keep(self.memory.bytes(STATE_BYTES + (self.tail % self.ring_bytes) as usize, bytes as usize)) {
                break;
            }
            self.tail += bytes;
            self.memory.word(offset_of!(layout::ThreadBuffer, tail)).store(self.tail, Release);
        }
        is_sound
    }

    /// All return addresses, if there are new ones among them.
    pub fn callers(&mut self) -> impl Iterator<Item = u64> {
        let count = self.memory.word(offset_of!(layout::ThreadBuffer, callers)).load(Acquire);
        let slots = if std::mem::replace(&mut self.callers, count) == count { 0 } else { THREAD_BUFFER_CALLERS };
        let slot = |nth| self.memory.word((THREAD_BUFFER_CALLERS_AT + 8 * nth) as usize).load(Acquire);
        (0..slots).map(slot).filter(|&address| address != 0)
    }

    /// A TALLY record of what the thread holds back, and the head that goes with it.
    pub fn tally(&self, time: Option<u64>) -> Option<(u64, Vec<u8>)> {
        let version = || self.memory.word(offset_of!(layout::ThreadBuffer, version)).load(Acquire);
        let attempt = |_| {
            let (before, state) = (version(), self.memory.copy::<layout::ThreadBuffer>(0));
            let call = self.memory.copy::<OpenCall>(size_of::<layout::ThreadBuffer>());
            (before % 2 == 0 && before == version()).then_some((state.tally, call))
        };
        let (mut tally, call) = (0..ATTEMPTS).find_map(attempt)?;
        let header = |kind, time, detail| Header { time, thread: self.id.0, detail, kind, words: 0 };
        let mut held = vec![];
        // It has ended inside a poll.
        if time.is_some() && call.sp != 0 && call.announced == 0 && tally.lost.since == 0 {
            if tally.polls.count > 0 {
                Record::encode(header(Kind::POLLS, tally.polls.first, 0), &tally.polls, &mut held);
            }
            let body = [call.origin.as_bytes(), call.arguments.as_bytes()].concat();
            Record::encode(header(Kind::CALL, call.entered, call.id as u16), &body[..], &mut held);
            tally.polls.count = 0;
        }
        let mut record = vec![];
        Record::encode(
            header(Kind::TALLY, time.unwrap_or_else(now), 0),
            &[tally.as_bytes(), &held].concat()[..],
            &mut record,
        );
        Some((tally.written_bytes, record))
    }

    /// For how long its thread has waited for room.
    pub fn waited(&self) -> Duration {
        Duration::from_nanos(self.memory.word(offset_of!(layout::ThreadBuffer, waited)).load(Acquire))
    }

    pub fn cost(&self) -> Metadata {
        let state: layout::ThreadBuffer = self.memory.copy(0);
        Metadata::ThreadBufferCost {
            id: self.id.0,
            time: state.tally.traps.saturating_mul(state.clock_cost).saturating_add(state.waited),
        }
    }
}
