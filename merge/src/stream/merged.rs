//! One thread's records from both kinds of probe, by time.

use super::reader::{Reader, Setting};
use crate::tree::Thread;
use anyhow::Result;
use rtrace_probes::Record;

pub struct Merged<'a> {
    /// The one whose record comes first.
    near: Option<Box<Reader<'a>>>,
    far: Option<Box<Reader<'a>>>,
    /// The time of the other's.
    limit: u64,
}

impl<'a> Merged<'a> {
    pub fn open(setting: Setting<'a>, thread: &'a Thread) -> Result<Self> {
        let probed = Reader::open(setting, std::slice::from_ref(&thread.probed), false)?;
        let mut merged = Self { near: probed, far: Reader::open(setting, &thread.fed, true)?, limit: 0 };
        merged.order();
        Ok(merged)
    }

    /// The next, with whether it was recorded in the process.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Record<'_>, bool)> {
        self.near.as_ref().map(|near| (near.record(), near.is_fed))
    }

    /// When the next record from the other kind of probe is.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    pub fn skip(&mut self) -> Result<()> {
        let Some(near) = &mut self.near else { return Ok(()) };
        if !near.advance()? {
            return self.end_stream();
        }
        if near.record().header.time >= self.limit {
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
            reader.as_ref().map_or((u64::MAX, 2), |reader| (reader.record().header.time, u8::from(!reader.is_fed)))
        };
        if key(&self.near) > key(&self.far) {
            std::mem::swap(&mut self.near, &mut self.far);
        }
        self.limit = key(&self.far).0;
    }
}
