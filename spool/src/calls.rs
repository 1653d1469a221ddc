//! Reads one thread's stream of calls, a record at a time.

use crate::{
    Error, Frame, Spool, ThreadId,
    packing::{MAX_RECORD_BYTES, Unpacker},
};
use rtrace_probes::Record;

pub struct Calls<'a> {
    spool: &'a Spool,
    thread: ThreadId,
    frames: std::slice::Iter<'a, Frame>,
    /// Records that follow the last frame.
    tail: Vec<u8>,
    bytes: Vec<u8>,
    are_packed: bool,
    offset: usize,
    /// A packed record may go on in the next frame, unless it starts before this offset.
    whole_until: usize,
    unpacker: Unpacker,
}

impl<'a> Calls<'a> {
    pub fn new(spool: &'a Spool, thread: ThreadId, tail: Vec<u8>) -> Self {
        let (frames, unpacker) = (spool.calls(thread).iter(), Unpacker::new());
        Self { spool, thread, frames, tail, bytes: vec![], are_packed: false, offset: 0, whole_until: 0, unpacker }
    }

    /// The one that `advance` has last found.
    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        self.unpacker.record()
    }

    /// Returns whether there was another record. `see` is told of each frame.
    #[inline(always)]
    pub fn advance(&mut self, see: impl FnMut(&Frame)) -> Result<bool, Error> {
        if self.unpack() { Ok(true) } else { self.advance_otherwise(see) }
    }

    #[inline(always)]
    fn unpack(&mut self) -> bool {
        if self.offset >= self.whole_until {
            return false;
        }
        // Without one, the recording has ended inside a record.
        let rest = self.unpacker.unpack(self.thread.0, &self.bytes[self.offset..]);
        self.offset = self.bytes.len() - rest.map_or(0, <[u8]>::len);
        rest.is_some()
    }

    #[inline(never)]
    fn advance_otherwise(&mut self, mut see: impl FnMut(&Frame)) -> Result<bool, Error> {
        loop {
            if let Some(record) = Record::first(&self.bytes[self.offset..]).filter(|_| !self.are_packed) {
                self.unpacker.hold(record);
                self.offset += record.size();
                return Ok(true);
            }
            match self.frames.next() {
                Some(frame) => self.load(frame).map(|()| see(frame))?,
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
            // The record that was begun moves up over the frame's count, and so joins its rest.
            self.offset = size_of::<u32>();
            self.bytes.copy_within(..begun, self.offset);
            let goes_on = self.frames.as_slice().first().is_some_and(Frame::is_packed);
            self.whole_until = self.bytes.len().saturating_sub(if goes_on { MAX_RECORD_BYTES } else { 0 });
        }
        Ok(())
    }
}
