//! Merges one thread's events from the kernel's probes with those from the preloaded library, by time.

use super::reader::{Reader, Setting};
use crate::tree::Thread;
use anyhow::Result;

pub struct Merged<'a> {
    /// The reader whose event comes first.
    near: Option<Box<Reader<'a>>>,
    far: Option<Box<Reader<'a>>>,
    /// The time of `far`'s event.
    limit: u64,
}

impl<'a> Merged<'a> {
    pub fn open(setting: Setting<'a>, thread: &'a Thread) -> Result<Self> {
        let kernel_stream = Reader::open(setting, std::slice::from_ref(&thread.kernel_stream), false)?;
        let mut merged =
            Self { near: kernel_stream, far: Reader::open(setting, &thread.thread_buffers, true)?, limit: 0 };
        merged.order();
        Ok(merged)
    }

    /// The reader that has the next event.
    #[inline(always)]
    pub fn peek(&self) -> Option<&Reader<'a>> {
        self.near.as_deref()
    }

    /// The time of the next event from the other kind of probe.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    pub fn skip(&mut self) -> Result<()> {
        let Some(near) = &mut self.near else { return Ok(()) };
        if !near.advance()? {
            return self.end_stream();
        }
        if near.calls.time() >= self.limit {
            self.order();
        }
        Ok(())
    }

    #[cold]
    fn end_stream(&mut self) -> Result<()> {
        self.near = self.near.take().map_or(Ok(None), |near| near.successor())?;
        self.order();
        Ok(())
    }

    #[inline(never)]
    fn order(&mut self) {
        let key = |reader: &Option<Box<Reader<'_>>>| {
            reader.as_ref().map_or((u64::MAX, 2), |reader| (reader.calls.time(), u8::from(!reader.is_in_process)))
        };
        if key(&self.near) > key(&self.far) {
            std::mem::swap(&mut self.near, &mut self.far);
        }
        self.limit = key(&self.far).0;
    }
}
