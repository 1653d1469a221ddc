//! Merges one thread's records from both kinds of probe, and puts each call together.

use super::{Gap, Item, reader::Reader};
use crate::{
    Source,
    call::{Aside, Call, CallId, End},
    tree::{Process, Thread},
};
use anyhow::Result;
use rtrace_probes::{
    Record,
    layout::{self, Frame, Kind, Leave, Lost, Metrics, Outcome, Polls, Step},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

#[derive(Clone, Copy)]
enum Current {
    /// In `Cursor::call`, whose buffers are used again.
    Call,
    /// At this offset of its reader's payload.
    Aside(usize),
    Polls(Polls),
    Gap(Gap),
}

const PROBED: usize = 0;
const FED: usize = 1;

pub struct Cursor<'a> {
    readers: [Reader<'a>; 2],
    /// The reader that the current item is from.
    origin: usize,
    current: Current,
    call: Call,
    /// Those of the current aside, or of the next record.
    metrics: Option<Metrics>,
    /// The end of the last item.
    latest: u64,
    end: u64,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source<'a>, process: &Process, thread: &'a Thread) -> Self {
        let end = thread.ended.unwrap_or(source.tree.recording(process).stopped);
        let readers = [std::slice::from_ref(&thread.probed), &thread.fed]
            .map(|all| Reader::new(source, &source.host(process).spool, all, end));
        Self { readers, origin: PROBED, current: Current::Call, call: Call::default(), metrics: None, latest: 0, end }
    }

    /// For a look ahead, which is no part of the progress.
    pub fn unhurried(mut self) -> Self {
        self.readers.iter_mut().for_each(|reader| reader.tells_progress = false);
        self
    }

    #[inline]
    pub fn item(&self) -> Item<'_> {
        match self.current {
            Current::Call => Item::Call(&self.call),
            Current::Aside(offset) => Record::first(&self.readers[self.origin].payload[offset..])
                .map_or(Item::Done, |record| Item::Aside(Aside { record, metrics: self.metrics.as_ref() })),
            Current::Polls(polls) => Item::Polls(polls),
            Current::Gap(gap) => Item::Gap(gap),
        }
    }

    pub fn call_mut(&mut self) -> Option<&mut Call> {
        matches!(self.current, Current::Call).then_some(&mut self.call)
    }

    /// Whether the current item was recorded in the process.
    pub fn is_fed(&self) -> bool {
        self.origin == FED
    }

    /// The reader whose record comes next.
    #[inline(always)]
    fn load(&mut self) -> Result<Option<usize>> {
        Ok(match (self.readers[PROBED].load()?, self.readers[FED].load()?) {
            (None, None) => None,
            (Some(probed), fed) if fed.is_none_or(|fed| probed < fed) => Some(PROBED),
            _ => Some(FED),
        })
    }

    /// Moves on, and returns when the new item starts.
    pub fn advance(&mut self) -> Result<Option<u64>> {
        self.metrics = None;
        while let Some(origin) = self.load()? {
            let reader = &mut self.readers[origin];
            let Some(record) = Record::first(&reader.payload[reader.offset..]) else { break };
            let (time, start) = (record.header.time, reader.offset);
            (reader.offset, self.origin) = (start + record.size(), origin);
            let (current, start, end) = match record.header.kind {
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
                    (Current::Call, time, self.call.leave)
                }
                Kind::FRAME | Kind::NOTE | Kind::JOIN | Kind::SCRIPT | Kind::GRAPH => {
                    (Current::Aside(start), time, time)
                }
                Kind::METRICS => {
                    self.metrics = Some(record.read_padded());
                    continue;
                }
                Kind::POLLS => {
                    let mut polls: Polls = record.read_padded();
                    // The probes end a fold before a function's event; this holds even if they could not see that.
                    polls.last = polls.last.min(self.readers[1 - origin].load()?.unwrap_or(u64::MAX)).max(polls.first);
                    (Current::Polls(polls), polls.first, polls.last)
                }
                Kind::LOST => gap(self.latest, record.read_padded(), time),
                // The kernel's probes have seen the exception land, which has ended the call already.
                Kind::LEAVE
                    if record.read_padded::<Leave>().outcome == Outcome::UNWOUND && self.call.end == End::Escaped =>
                {
                    continue;
                }
                // Its ENTER was lost, and without it this is lost too.
                Kind::LEAVE => gap(self.latest, Lost { since: self.latest, events: 1 }, time),
                _ => continue,
            };
            (self.current, self.latest) = (current, end);
            return Ok(Some(start));
        }
        Ok(None)
    }

    fn read_to_leave(&mut self) -> Result<(u64, End)> {
        self.call.outputs.clear();
        self.call.inner.clear();
        let mut latest = self.call.enter;
        while let Some(origin) = self.load()? {
            let reader = &mut self.readers[origin];
            let rest = &reader.payload[reader.offset..];
            let Some(record) = Record::first(rest) else { break };
            let (time, bytes) = (record.header.time, &rest[..record.size()]);
            let lands_above = || origin != self.origin && record.read_padded::<Frame>().place > self.call.place;
            match (record.header.kind, record.header.detail) {
                (Kind::LEAVE, _) => {
                    reader.offset += record.size();
                    let Leave { result, outcome } = record.read().unwrap_or_else(Leave::new_zeroed);
                    return Ok((time, if outcome == Outcome::RETURNED { End::Returned(result) } else { End::Escaped }));
                }
                (Kind::LOST, _) => return Ok((record.read_padded::<Lost>().since.max(latest), End::Unseen)),
                (Kind::FRAME, Step::UNWOUND) if lands_above() => return Ok((time, End::Escaped)),
                (Kind::FRAME, Step::REPLACED) | (Kind::CALL | Kind::ENTER | Kind::POLLS, _) => {
                    return Ok((time, End::Unseen));
                }
                (Kind::METRICS, _) => {
                    self.call.metrics[1] = Some(record.read_padded());
                    self.call.inner.extend_from_slice(bytes);
                }
                (Kind::FRAME | Kind::NOTE | Kind::JOIN | Kind::SCRIPT | Kind::GRAPH, _) => {
                    (self.call.metrics[1], latest) = (None, time);
                    self.call.inner.extend_from_slice(bytes);
                }
                _ => self.call.outputs.extend_from_slice(bytes),
            }
            reader.offset += record.size();
        }
        Ok((self.end.max(latest), End::Unseen))
    }
}

fn gap(latest: u64, Lost { since, events }: Lost, until: u64) -> (Current, u64, u64) {
    let since = since.max(latest);
    (Current::Gap(Gap { since, until: until.max(since), events }), since, until.max(since))
}
