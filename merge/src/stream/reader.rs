//! Reads one stream of a thread's events.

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
    /// The events are from the preloaded library.
    pub is_in_process: bool,
}

impl<'a> Reader<'a> {
    /// Returns `None` if the stream has no event.
    pub fn open(setting: Setting<'a>, stream: &'a StreamState, is_in_process: bool) -> Result<Option<Box<Self>>> {
        let mut calls = Calls::new(setting.spool, &stream.rest, &stream.unwritten, setting.end)?;
        let has_event = calls.advance(|frame| setting.count(frame))?;
        Ok(has_event.then(|| Box::new(Self { setting, calls, is_in_process })))
    }

    /// Returns whether the stream has another event.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        Ok(self.calls.advance(|frame| self.setting.count(frame))?)
    }
}
