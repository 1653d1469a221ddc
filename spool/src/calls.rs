//! Reads one thread's `Stream::Calls`, an event at a time.

use crate::{
    checkpoint::StreamRest,
    event::{Event, EventBuffer},
    format::ThreadId,
    packing::{MAX_RECORD_BYTES, Unpacker},
    reader::{Boundary, Error, Frame, Spool},
};
use rtrace_probes::{
    Record,
    layout::{Header, Kind, Lost, Tally},
};
use zerocopy::IntoBytes;

/// What a thread had not yet sent to the recorder at its last `Event::Tally` or at its exit.
pub struct Unwritten {
    pub tally: Tally,
    pub events: EventBuffer,
}

impl Unwritten {
    /// The records that continue a stream whose thread or recording ended at `end`.
    fn records(&self, thread: ThreadId, end: u64) -> Vec<u8> {
        let Tally { lost, polls, unwritten_events, .. } = self.tally;
        let header = |kind, time| Header { time, thread: thread.0, detail: 0, kind, words: 0 };
        // Records that follow a gap would have come after its LOST record, so they are counted as lost.
        let mut records = if lost.since == 0 { self.events.0.clone() } else { vec![] };
        if lost.since != 0 {
            let until = if polls.count > 0 { polls.first } else { end };
            let lost = Lost { events: lost.events.saturating_add(unwritten_events), ..lost };
            Record::encode(header(Kind::LOST, until.max(lost.since)), &lost, &mut records);
        }
        if polls.count > 0 {
            Record::encode(header(Kind::POLLS, polls.first), &polls, &mut records);
        }
        records
    }
}

pub struct Calls<'a> {
    spool: &'a Spool,
    thread: ThreadId,
    frames: std::slice::Iter<'a, Frame>,
    /// The records that follow the last frame.
    tail: Vec<u8>,
    bytes: Vec<u8>,
    are_packed: bool,
    offset: usize,
    /// A packed record that starts before this offset is complete. A later one may continue in the next frame.
    whole_until: usize,
    unpacker: Unpacker,
    /// The number of events that `advance` has moved to.
    pub position: u64,
}

impl<'a> Calls<'a> {
    /// Reads the stream's records that have not expired, followed by `unwritten` unless the frames already go beyond that
    /// tally. `end` is when the thread or the recording ended.
    pub fn new(spool: &'a Spool, rest: &StreamRest, unwritten: &Unwritten, end: u64) -> Result<Self, Error> {
        let (thread, frames) = (ThreadId(rest.stream), spool.calls(ThreadId(rest.stream)));
        let bytes = frames.iter().map(Frame::bytes).fold(rest.bytes, u64::saturating_add);
        let tail = if bytes == unwritten.tally.written_bytes { unwritten.records(thread, end) } else { vec![] };
        let mut calls = Self { tail, ..Self::over(spool, rest, frames) };
        while calls.position < rest.skip && calls.advance(|_| {})? {}
        Ok(calls)
    }

    fn over(spool: &'a Spool, rest: &StreamRest, frames: &'a [Frame]) -> Self {
        let (thread, bytes, unpacker) = (ThreadId(rest.stream), rest.head.as_bytes().into(), Unpacker::new());
        let (tail, are_packed, offset, whole_until, position) = Default::default();
        Self { spool, thread, frames: frames.iter(), tail, bytes, are_packed, offset, whole_until, unpacker, position }
    }

    /// What is left of a stream when the frames before `boundary` are gone, and the events up to `position` have expired.
    pub fn rest(spool: &'a Spool, rest: &StreamRest, boundary: Boundary, position: u64) -> Result<StreamRest, Error> {
        let frames = spool.calls(ThreadId(rest.stream));
        let frames = &frames[..frames.partition_point(|frame| frame.is_before(boundary))];
        let (mut calls, mut head, position) =
            (Self::over(spool, rest, frames), EventBuffer::default(), position.max(rest.skip));
        while calls.advance(|_| {})? {
            if calls.position > position {
                calls.copy_to(&mut head);
            }
        }
        Ok(StreamRest {
            stream: rest.stream,
            bytes: frames.iter().map(Frame::bytes).fold(rest.bytes, u64::saturating_add),
            head: head.0.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect(),
            skip: position.saturating_sub(calls.position),
        })
    }

    pub fn stream(&self) -> ThreadId {
        self.thread
    }

    /// The time of the current event.
    #[inline(always)]
    pub fn time(&self) -> u64 {
        self.unpacker.record().header.time
    }

    /// The event that `advance` has moved to.
    #[inline(always)]
    pub fn event(&self) -> Event<'_> {
        Event::decode(self.unpacker.record())
    }

    /// Keeps the current event beyond the next `advance`.
    pub fn copy_to(&self, buffer: &mut EventBuffer) {
        self.unpacker.record().append_to(&mut buffer.0);
    }

    /// Moves to the next event, and returns whether there is one. `on_frame` is called for each frame that is read.
    #[inline(always)]
    pub fn advance(&mut self, on_frame: impl FnMut(&Frame)) -> Result<bool, Error> {
        let has_event = self.unpack() || self.advance_otherwise(on_frame)?;
        self.position += u64::from(has_event);
        Ok(has_event)
    }

    #[inline(always)]
    fn unpack(&mut self) -> bool {
        if self.offset >= self.whole_until {
            return false;
        }
        // If unpacking fails, the recording ended inside a record.
        let rest = self.unpacker.unpack(self.thread.0, &self.bytes[self.offset..]);
        self.offset = self.bytes.len() - rest.map_or(0, <[u8]>::len);
        rest.is_some()
    }

    #[inline(never)]
    fn advance_otherwise(&mut self, mut on_frame: impl FnMut(&Frame)) -> Result<bool, Error> {
        loop {
            if let Some(record) = Record::first(&self.bytes[self.offset..]).filter(|_| !self.are_packed) {
                self.unpacker.set(record);
                self.offset += record.size();
                return Ok(true);
            }
            match self.frames.next() {
                Some(frame) => self.load(frame).map(|()| on_frame(frame))?,
                None if self.tail.is_empty() => return Ok(false),
                None => {
                    self.bytes = std::mem::take(&mut self.tail);
                    (self.are_packed, self.offset, self.whole_until) = (false, 0, 0);
                }
            }
            if self.unpack() {
                return Ok(true);
            }
        }
    }

    fn load(&mut self, frame: &Frame) -> Result<(), Error> {
        let begun = if self.are_packed && frame.is_packed() { self.bytes.len() - self.offset } else { 0 };
        self.bytes.copy_within(self.offset..self.offset + begun, 0);
        self.spool.read_after(*frame, begun, &mut self.bytes)?;
        (self.are_packed, self.offset, self.whole_until) = (frame.is_packed(), 0, 0);
        if self.are_packed {
            // Move the start of the split record over the frame's byte count, so that it joins its remainder.
            self.offset = size_of::<u32>();
            self.bytes.copy_within(..begun, self.offset);
            let goes_on = self.frames.as_slice().first().is_some_and(Frame::is_packed);
            self.whole_until = self.bytes.len().saturating_sub(if goes_on { MAX_RECORD_BYTES } else { 0 });
        }
        Ok(())
    }
}
