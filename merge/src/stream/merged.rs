//! Merges one thread's events from the kernel's probes with those from the preloaded library, by time. The library may
//! have several streams at once, since a signal handler that interrupts it gets a stream of its own.

use super::reader::{Reader, Setting};
use crate::tree::Thread;
use anyhow::Result;

pub struct Merged<'a> {
    /// The reader whose event comes first.
    near: Option<Box<Reader<'a>>>,
    /// The other readers. The one whose event comes first is the last.
    #[allow(clippy::vec_box, reason = "readers are large, and are swapped often")]
    far: Vec<Box<Reader<'a>>>,
    /// The time of the next event in `far`.
    limit: u64,
}

impl<'a> Merged<'a> {
    pub fn open(setting: Setting<'a>, thread: &'a Thread) -> Result<Self> {
        let streams = thread.thread_buffers.iter().map(|stream| (stream, true)).chain([(&thread.kernel_stream, false)]);
        let readers = streams.filter_map(|(stream, is_own)| Reader::open(setting, stream, is_own).transpose());
        let mut merged = Self { near: None, far: readers.collect::<Result<_>>()?, limit: 0 };
        merged.order();
        Ok(merged)
    }

    /// The reader that has the next event.
    #[inline(always)]
    pub fn peek(&self) -> Option<&Reader<'a>> {
        self.near.as_deref()
    }

    /// The time of the next event from another stream.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    pub fn skip(&mut self) -> Result<()> {
        let Some(near) = &mut self.near else { return Ok(()) };
        if !near.advance()? {
            self.near = None;
            self.order();
        } else if near.calls.time() >= self.limit {
            self.order();
        }
        Ok(())
    }

    #[inline(never)]
    fn order(&mut self) {
        self.far.extend(self.near.take());
        self.far.sort_by_key(|reader| std::cmp::Reverse((reader.calls.time(), !reader.is_in_process)));
        self.near = self.far.pop();
        self.limit = self.far.last().map_or(u64::MAX, |reader| reader.calls.time());
    }
}
