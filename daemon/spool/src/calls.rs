//! Reads one thread's stream of calls, a little at a time.

use crate::{
    Error, Frame, Spool, ThreadId,
    packing::{MAX_RECORD_BYTES, Memory},
};

/// So much stays in the processor's cache until it has been looked at.
const HELPING_BYTES: usize = 32 << 10;

pub struct Calls<'a> {
    spool: &'a Spool,
    thread: ThreadId,
    frames: std::slice::Iter<'a, Frame>,
    /// A packed record may go on in the next frame.
    packed: Vec<u8>,
    offset: usize,
    memory: Option<Box<Memory>>,
}

impl<'a> Calls<'a> {
    pub fn new(spool: &'a Spool, thread: ThreadId) -> Self {
        Self { spool, thread, frames: spool.calls(thread).iter(), packed: vec![], offset: 0, memory: None }
    }

    /// Replaces `records` by the next whole ones, and returns whether there may be more. `see` is told of each frame.
    pub fn read(&mut self, records: &mut Vec<u8>, mut see: impl FnMut(&Frame)) -> Result<bool, Error> {
        while self.packed.len() - self.offset < MAX_RECORD_BYTES
            && self.goes_on()
            && let Some(frame) = self.frames.next()
        {
            self.spool.read(*frame, records)?;
            self.packed.splice(..std::mem::take(&mut self.offset), []);
            self.packed.extend_from_slice(&records[size_of::<u32>().min(records.len())..]);
            see(frame);
        }
        records.clear();
        if self.offset == self.packed.len() {
            let Some(frame) = self.frames.next() else { return Ok(false) };
            see(frame);
            return self.spool.read(*frame, records).map(|()| true);
        }
        let reserve = if self.goes_on() { MAX_RECORD_BYTES } else { 1 };
        let (mut rest, memory) = (&self.packed[self.offset..], self.memory.get_or_insert_default());
        while rest.len() >= reserve && records.len() < HELPING_BYTES {
            let whole = records.len();
            // The recording has ended inside a record.
            if memory.unpack(self.thread.0, &mut rest, records).is_none() {
                records.truncate(whole);
                rest = &[];
            }
        }
        self.offset = self.packed.len() - rest.len();
        Ok(true)
    }

    fn goes_on(&self) -> bool {
        self.frames.as_slice().first().is_some_and(Frame::is_packed)
    }
}
