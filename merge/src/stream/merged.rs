//! Merges one thread's events from the kernel's probes with those from the preloaded library, by time. The library may
//! have several streams at once, since a signal handler that interrupts it gets a stream of its own.

use super::reader::{Reader, Setting};
use crate::tree::Thread;
use anyhow::Result;
use rtrace_spool::ThreadId;

pub struct Merged<'a> {
    /// The reader whose event comes first.
    near: Option<Box<Reader<'a>>>,
    /// The other readers. The one whose event comes first is the last.
    #[allow(clippy::vec_box, reason = "readers are large, and are swapped often")]
    far: Vec<Box<Reader<'a>>>,
    /// The time of the next event in `far`.
    limit: u64,
    /// The streams that have been read to their ends, each with its number of events.
    finished: Vec<(ThreadId, u64)>,
}

impl<'a> Merged<'a> {
    pub fn open(setting: Setting<'a>, thread: &'a Thread) -> Result<Self> {
        let streams = thread.thread_buffers.iter().map(|stream| (stream, true)).chain([(&thread.kernel_stream, false)]);
        let streams = streams.chain(thread.kept.iter().map(|(kept, _)| (kept, false)));
        let readers = streams.filter_map(|(stream, is_own)| Reader::open(setting, stream, is_own).transpose());
        let mut merged = Self { near: None, far: readers.collect::<Result<_>>()?, limit: 0, finished: vec![] };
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
            self.finish_near();
        } else if near.calls.time() >= self.limit {
            self.order();
        }
        Ok(())
    }

    /// The number of events that have been consumed, for each stream. With `includes_next`, the next event counts too.
    pub fn positions(&self, includes_next: bool) -> impl Iterator<Item = (ThreadId, u64)> {
        let open =
            self.near.iter().map(move |near| (near, includes_next)).chain(self.far.iter().map(|far| (far, false)));
        let open = open.map(|(reader, counts)| (reader.calls.stream(), reader.calls.position - u64::from(!counts)));
        open.chain(self.finished.iter().copied())
    }

    #[inline(never)]
    fn finish_near(&mut self) {
        self.finished.extend(self.near.take().map(|near| (near.calls.stream(), near.calls.position)));
        self.order();
    }

    #[inline(never)]
    fn order(&mut self) {
        self.far.extend(self.near.take());
        self.far.sort_by_key(|reader| std::cmp::Reverse((reader.calls.time(), !reader.is_in_process)));
        self.near = self.far.pop();
        self.limit = self.far.last().map_or(u64::MAX, |reader| reader.calls.time());
    }
}
