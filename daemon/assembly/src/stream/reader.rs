//! Reads the records that one kind of probe has written for one thread.

use crate::{Source, tree::Writings};
use anyhow::Result;
use rtrace_probes::{
    Record,
    layout::{Header, Kind, Lost},
};
use rtrace_spool::{Calls, Frame, Spool};

pub struct Reader<'a> {
    source: &'a Source<'a>,
    spool: &'a Spool,
    /// The first is being read.
    writings: &'a [Writings],
    calls: Option<Calls<'a>>,
    /// When the thread or the recording ended.
    end: u64,
    pub payload: Vec<u8>,
    pub offset: usize,
    pub tells_progress: bool,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source<'a>, spool: &'a Spool, writings: &'a [Writings], end: u64) -> Self {
        let calls = writings.first().map(|first| Calls::new(spool, first.stream));
        Self { source, spool, writings, calls, end, payload: vec![], offset: 0, tells_progress: true }
    }

    /// Returns the time of the record at `offset`, if there is another.
    #[inline(always)]
    pub fn load(&mut self) -> Result<Option<u64>> {
        match Record::first(&self.payload[self.offset..]) {
            Some(record) => Ok(Some(record.header.time)),
            None if self.writings.is_empty() => Ok(None),
            None => self.load_more(),
        }
    }

    #[cold]
    fn load_more(&mut self) -> Result<Option<u64>> {
        while let Some(((current, later), calls)) = self.writings.split_first().zip(self.calls.as_mut()) {
            self.offset = 0;
            let see = |frame: &Frame| self.source.advance(if self.tells_progress { frame.bytes() } else { 0 });
            if !calls.read(&mut self.payload, see)? {
                *self = Self {
                    payload: self.held(current),
                    tells_progress: self.tells_progress,
                    ..Self::new(self.source, self.spool, later, self.end)
                };
            }
            if let Some(record) = Record::first(&self.payload) {
                return Ok(Some(record.header.time));
            }
        }
        Ok(None)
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
