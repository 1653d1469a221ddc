//! Reads the events that one kind of probe has written for one thread.

use crate::{input::Input, tree::StreamState};
use anyhow::Result;
use rtrace_spool::{Calls, Frame, Spool};

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// Where to report the progress. `None` for a look ahead, which does not count.
    pub progress: Option<&'a Input<'a>>,
    pub spool: &'a Spool,
    /// When the thread or the recording ended.
    pub end: u64,
}

impl Setting<'_> {
    fn count(&self, frame: &Frame) {
        self.progress.inspect(|input| input.advance(frame.bytes()));
    }
}

/// A reader always has a current event.
pub struct Reader<'a> {
    setting: Setting<'a>,
    pub calls: Calls<'a>,
    /// The streams that follow the current one.
    later: &'a [StreamState],
    /// The events are from the preloaded library.
    pub is_in_process: bool,
}

impl<'a> Reader<'a> {
    /// Returns `None` if the streams have no event.
    pub fn open(
        setting: Setting<'a>,
        mut streams: &'a [StreamState],
        is_in_process: bool,
    ) -> Result<Option<Box<Self>>> {
        while let Some(first) = streams.split_off_first() {
            let mut calls = Calls::new(setting.spool, first.stream, &first.unwritten, setting.end);
            if calls.advance(|frame| setting.count(frame))? {
                return Ok(Some(Box::new(Self { setting, calls, later: streams, is_in_process })));
            }
        }
        Ok(None)
    }

    /// Returns whether the current stream has another event.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        Ok(self.calls.advance(|frame| self.setting.count(frame))?)
    }

    /// The reader for the remaining streams, once the current one has ended.
    pub fn successor(&self) -> Result<Option<Box<Self>>> {
        Self::open(self.setting, self.later, self.is_in_process)
    }
}
