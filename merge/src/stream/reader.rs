//! Reads the records that one kind of probe has written for one thread.

use crate::{Source, tree::Writings};
use anyhow::Result;
use rtrace_probes::{
    Record,
    layout::{Header, Kind, Lost},
};
use rtrace_spool::{Calls, Frame, Spool};

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// What is told of the progress. A look ahead is no part of that.
    pub progress: Option<&'a Source<'a>>,
    pub spool: &'a Spool,
    /// When the thread or the recording ended.
    pub end: u64,
}

/// It always stands at a record.
pub struct Reader<'a> {
    setting: Setting<'a>,
    calls: Calls<'a>,
    later: &'a [Writings],
    /// Its records are from the probes in the process.
    pub is_fed: bool,
}

impl<'a> Reader<'a> {
    /// `None` if there is no record.
    pub fn open(setting: Setting<'a>, mut writings: &'a [Writings], is_fed: bool) -> Result<Option<Box<Self>>> {
        while let Some(first) = writings.split_off_first() {
            let mut calls = Calls::new(setting.spool, first.stream, setting.held(first));
            if calls.advance(|frame| setting.see(frame))? {
                return Ok(Some(Box::new(Self { setting, calls, later: writings, is_fed })));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    pub fn record(&self) -> Record<'_> {
        self.calls.record()
    }

    /// Returns whether its current stream has another record.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        Ok(self.calls.advance(|frame| self.setting.see(frame))?)
    }

    /// For one whose stream has ended.
    pub fn successor(&self) -> Result<Option<Box<Self>>> {
        Self::open(self.setting, self.later, self.is_fed)
    }
}

impl Setting<'_> {
    fn see(&self, frame: &Frame) {
        self.progress.inspect(|source| source.advance(frame.bytes()));
    }

    /// As records: what the thread had not yet written when it was last looked at, unless its stream goes further.
    fn held(&self, Writings { stream, tally, unwritten, .. }: &Writings) -> Vec<u8> {
        if self.spool.calls(*stream).iter().map(Frame::bytes).sum::<u64>() != tally.written_bytes {
            return vec![];
        }
        let header = |kind, time| Header { time, thread: stream.0, detail: 0, kind, words: 0 };
        // Records that follow a gap would have come after its LOST record, and are counted with it.
        let mut records = if tally.lost.since == 0 { unwritten.clone() } else { vec![] };
        if tally.lost.since != 0 {
            let until = if tally.polls.count > 0 { tally.polls.first } else { self.end };
            let lost = Lost { events: tally.lost.events.saturating_add(tally.unwritten_events), ..tally.lost };
            Record::encode(header(Kind::LOST, until.max(lost.since)), &lost, &mut records);
        }
        if tally.polls.count > 0 {
            Record::encode(header(Kind::POLLS, tally.polls.first), &tally.polls, &mut records);
        }
        records
    }
}
