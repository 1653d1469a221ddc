//! Reads one thread's records, and puts each call together.

use super::{Gap, Item};
use crate::{
    Source,
    call::{Aside, Call, CallId, End},
    tree::Thread,
};
use anyhow::Result;
use rtrace_probes::{
    Record,
    layout::{self, Kind, Leave, Lost, Metrics, Outcome, Polls, Step, Tally},
};
use rtrace_spool::Frame;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

#[derive(Clone, Copy)]
enum Current {
    /// In `Cursor::call`, whose buffers are used again.
    Call,
    /// At this offset of the payload.
    Aside(usize),
    Polls(Polls),
    Gap(Gap),
}

pub struct Cursor<'a> {
    source: &'a Source<'a>,
    thread: &'a Thread,
    frames: std::slice::Iter<'a, Frame>,
    /// The records that the thread still held, until they have been read.
    held: &'a [u8],
    /// What else it held, unless its stream goes further than that.
    tally: Tally,
    payload: Vec<u8>,
    offset: usize,
    current: Current,
    call: Call,
    /// Those of the current aside, or of the next record.
    metrics: Option<Metrics>,
    tells_progress: bool,
    /// The end of the last item.
    latest: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source<'a>, thread: &'a Thread) -> Self {
        let frames = source.spool.calls(thread.id).iter();
        let is_current = frames.clone().map(Frame::bytes).sum::<u64>() == thread.tally.written_bytes;
        let mut tally = if is_current { thread.tally } else { Tally::new_zeroed() };
        // Records that follow a gap would have come after its LOST record, and are counted with it.
        let held = if is_current && tally.lost.since == 0 { &thread.unwritten[..] } else { &[] };
        tally.lost.events = tally.lost.events.saturating_add(tally.unwritten_events);
        Self {
            source,
            thread,
            frames,
            held,
            tally,
            payload: vec![],
            offset: 0,
            current: Current::Call,
            metrics: None,
            tells_progress: true,
            call: Call::default(),
            latest: 0,
        }
    }

    /// For a look ahead, which is no part of the progress.
    pub fn unhurried(self) -> Self {
        Self { tells_progress: false, ..self }
    }

    #[inline]
    pub fn item(&self) -> Item<'_> {
        match self.current {
            Current::Call => Item::Call(&self.call),
            Current::Aside(offset) => Record::first(&self.payload[offset..])
                .map_or(Item::Done, |record| Item::Aside(Aside { record, metrics: self.metrics.as_ref() })),
            Current::Polls(polls) => Item::Polls(polls),
            Current::Gap(gap) => Item::Gap(gap),
        }
    }

    pub fn call_mut(&mut self) -> Option<&mut Call> {
        matches!(self.current, Current::Call).then_some(&mut self.call)
    }

    /// Whether there is a record at `offset`.
    #[inline]
    fn load(&mut self) -> Result<bool> {
        while Record::first(&self.payload[self.offset..]).is_none() {
            self.offset = 0;
            let Some(&frame) = self.frames.next() else {
                self.payload = std::mem::take(&mut self.held).into();
                return Ok(Record::first(&self.payload).is_some());
            };
            self.source.spool.read(frame, &mut self.payload)?;
            if self.tells_progress {
                self.source.advance(frame.bytes());
            }
        }
        Ok(true)
    }

    /// Moves on, and returns when the new item starts.
    pub fn advance(&mut self) -> Result<Option<u64>> {
        self.metrics = None;
        while self.load()? {
            let Some(record) = Record::first(&self.payload[self.offset..]) else { break };
            let (time, start) = (record.header.time, self.offset);
            self.offset += record.size();
            let item = match record.header.kind {
                kind @ (Kind::CALL | Kind::ENTER) => {
                    let origin = layout::Call::read_from_prefix(record.body).ok().filter(|_| kind == Kind::CALL);
                    let (origin, given) = origin.unwrap_or((layout::Call::new_zeroed(), record.body));
                    let arguments = self.call.arguments.as_mut_bytes();
                    let length = arguments.len().min(given.len());
                    arguments[..length].copy_from_slice(&given[..length]);
                    (self.call.id, self.call.enter) = (CallId(record.header.detail), time);
                    (self.call.place, self.call.caller) = (origin.place, origin.caller);
                    self.call.metrics = [self.metrics.take(), None];
                    (self.call.leave, self.call.end) = self.read_to_leave()?;
                    (self.current, self.latest) = (Current::Call, self.call.leave);
                    return Ok(Some(time));
                }
                Kind::FRAME | Kind::NOTE | Kind::JOIN => {
                    (self.current, self.latest) = (Current::Aside(start), time);
                    return Ok(Some(time));
                }
                Kind::METRICS => {
                    self.metrics = Some(record.read_padded());
                    continue;
                }
                Kind::POLLS => record.read().map(Current::Polls),
                Kind::LOST => record
                    .read()
                    .map(|lost: Lost| Current::Gap(Gap { since: lost.since, until: time, events: lost.events })),
                // Its ENTER was lost, and without it this is lost too.
                Kind::LEAVE => Some(Current::Gap(Gap { since: self.latest, until: time, events: 1 })),
                _ => None,
            };
            if item.is_some() {
                return Ok(self.set(item));
            }
        }
        let item = self.unwritten();
        Ok(self.set(item))
    }

    fn set(&mut self, item: Option<Current>) -> Option<u64> {
        let (start, end) = match item? {
            Current::Polls(polls) => (polls.first, polls.last),
            Current::Gap(gap) => (gap.since, gap.until),
            Current::Call | Current::Aside(_) => return None,
        };
        (self.current, self.latest) = (item?, end.max(start));
        Some(start)
    }

    fn read_to_leave(&mut self) -> Result<(u64, End)> {
        self.call.outputs.clear();
        self.call.inner.clear();
        while self.load()? {
            let rest = &self.payload[self.offset..];
            let Some(record) = Record::first(rest) else { break };
            let (time, bytes) = (record.header.time, &rest[..record.size()]);
            match record.header.kind {
                Kind::LEAVE => {
                    self.offset += record.size();
                    let Leave { result, outcome } = record.read().unwrap_or_else(Leave::new_zeroed);
                    return Ok((time, if outcome == Outcome::RETURNED { End::Returned(result) } else { End::Escaped }));
                }
                Kind::LOST => return Ok((record.read().map_or(time, |lost: Lost| lost.since), End::Unseen)),
                Kind::FRAME if record.header.detail == Step::REPLACED => return Ok((time, End::Unseen)),
                Kind::CALL | Kind::ENTER | Kind::POLLS => return Ok((time, End::Unseen)),
                Kind::METRICS => {
                    self.call.metrics[1] = Some(record.read_padded());
                    self.call.inner.extend_from_slice(bytes);
                }
                Kind::FRAME | Kind::NOTE | Kind::JOIN => {
                    self.call.metrics[1] = None;
                    self.call.inner.extend_from_slice(bytes);
                }
                _ => self.call.outputs.extend_from_slice(bytes),
            }
            self.offset += record.size();
        }
        let lost = Some(self.tally.lost.since).filter(|&since| since != 0);
        Ok((lost.unwrap_or(self.end()).max(self.call.enter), End::Unseen))
    }

    fn end(&self) -> u64 {
        self.thread.ended.unwrap_or(self.source.tree.stopped)
    }

    /// The loss and the polls that the thread had not yet written when it was last looked at, each once.
    fn unwritten(&mut self) -> Option<Current> {
        let (lost, polls) = (std::mem::replace(&mut self.tally.lost, Lost::new_zeroed()), self.tally.polls);
        if lost.since != 0 {
            let (since, until) = (lost.since.max(self.latest), if polls.count > 0 { polls.first } else { self.end() });
            return Some(Current::Gap(Gap { since, until: until.max(since), events: lost.events }));
        }
        (std::mem::take(&mut self.tally.polls.count) > 0).then_some(Current::Polls(polls))
    }
}
