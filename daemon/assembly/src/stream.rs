//! A process's calls, from all its threads, in the order in which they were entered.

use crate::{
    Source,
    call::{Call, CallId, End},
    tree::{Process, Thread},
};
use anyhow::Result;
use rtrace_probes::{
    Record,
    layout::{Kind, Leave, Lost, Outcome, Polls, Tally},
};
use rtrace_spool::Frame;
use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
};
use zerocopy::{FromZeros, IntoBytes};

/// Events that found the ring full.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub since: u64,
    pub until: u64,
    pub events: u64,
}

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Call(&'a Call),
    Polls(Polls),
    Gap(Gap),
    /// The thread has no more.
    Done,
}

/// Hands each item to `visit`, with its thread's place in the process. Threads without any item are not visited.
pub fn for_each(
    source: &Source<'_>,
    process: &Process,
    mut visit: impl FnMut(usize, Item<'_>) -> Result<()>,
) -> Result<()> {
    let (mut cursors, mut queue) = (vec![], BinaryHeap::new());
    for (place, thread) in process.threads.iter().enumerate() {
        let mut cursor = Cursor::new(source, thread);
        if let Some(time) = cursor.advance()? {
            queue.push(Reverse((time, cursors.len())));
            cursors.push((place, cursor));
        }
    }
    // The ends of the calls that have been visited, as far as they may lie within later ones.
    let mut ends = BTreeSet::new();
    while let Some(Reverse((_, at))) = queue.pop() {
        let (place, cursor) = &mut cursors[at];
        let others = queue.peek().map_or(u64::MAX, |Reverse((time, _))| *time);
        loop {
            if cursor.current.is_none() {
                let call = &mut cursor.call;
                while ends.first().is_some_and(|&end| end <= call.enter) {
                    ends.pop_first();
                }
                call.is_crossed = others.min(ends.first().copied().unwrap_or(u64::MAX)) < call.leave;
                ends.extend((others < call.leave).then_some(call.leave));
            }
            visit(*place, cursor.item())?;
            match cursor.advance()? {
                Some(time) if time <= others => continue,
                Some(time) => queue.push(Reverse((time, at))),
                None => visit(*place, Item::Done)?,
            }
            break;
        }
    }
    Ok(())
}

struct Cursor<'a> {
    source: &'a Source<'a>,
    thread: &'a Thread,
    frames: std::slice::Iter<'a, Frame>,
    /// The records that the thread still held, until they have been read.
    held: &'a [u8],
    /// What else it held, unless its stream goes further than that.
    tally: Tally,
    payload: Vec<u8>,
    offset: usize,
    /// `None` stands for `call`, whose buffer is used again.
    current: Option<Item<'static>>,
    call: Call,
    /// The end of the last item.
    latest: u64,
}

impl<'a> Cursor<'a> {
    fn new(source: &'a Source<'a>, thread: &'a Thread) -> Self {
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
            current: None,
            call: Call::default(),
            latest: 0,
        }
    }

    fn item(&self) -> Item<'_> {
        self.current.unwrap_or(Item::Call(&self.call))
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
            self.source.advance(frame.bytes());
        }
        Ok(true)
    }

    /// Moves on, and returns when the new item starts.
    fn advance(&mut self) -> Result<Option<u64>> {
        while self.load()? {
            let Some(record) = Record::first(&self.payload[self.offset..]) else { break };
            let time = record.header.time;
            self.offset += record.size();
            let item = match record.header.kind {
                Kind::ENTER => {
                    let arguments = self.call.arguments.as_mut_bytes();
                    let length = arguments.len().min(record.body.len());
                    arguments[..length].copy_from_slice(&record.body[..length]);
                    (self.call.id, self.call.enter) = (CallId(record.header.detail), time);
                    (self.call.leave, self.call.end) = self.read_to_leave()?;
                    (self.current, self.latest) = (None, self.call.leave);
                    return Ok(Some(time));
                }
                Kind::POLLS => record.read().map(Item::Polls),
                Kind::LOST => record
                    .read()
                    .map(|lost: Lost| Item::Gap(Gap { since: lost.since, until: time, events: lost.events })),
                // Its ENTER was lost, and without it this is lost too.
                Kind::LEAVE => Some(Item::Gap(Gap { since: self.latest, until: time, events: 1 })),
                _ => None,
            };
            if item.is_some() {
                return Ok(self.set(item));
            }
        }
        let item = self.unwritten();
        Ok(self.set(item))
    }

    fn set(&mut self, item: Option<Item<'static>>) -> Option<u64> {
        let (start, end) = match item? {
            Item::Polls(polls) => (polls.first, polls.last),
            Item::Gap(gap) => (gap.since, gap.until),
            Item::Call(_) | Item::Done => return None,
        };
        (self.current, self.latest) = (item, end.max(start));
        Some(start)
    }

    fn read_to_leave(&mut self) -> Result<(u64, End)> {
        self.call.outputs.clear();
        while self.load()? {
            let rest = &self.payload[self.offset..];
            let Some(record) = Record::first(rest) else { break };
            let time = record.header.time;
            match record.header.kind {
                Kind::LEAVE => {
                    self.offset += record.size();
                    let Leave { result, outcome } = record.read().unwrap_or_else(Leave::new_zeroed);
                    return Ok((time, if outcome == Outcome::RETURNED { End::Returned(result) } else { End::Escaped }));
                }
                Kind::LOST => return Ok((record.read().map_or(time, |lost: Lost| lost.since), End::Unseen)),
                Kind::ENTER | Kind::POLLS => return Ok((time, End::Unseen)),
                _ => self.call.outputs.extend_from_slice(&rest[..record.size()]),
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
    fn unwritten(&mut self) -> Option<Item<'static>> {
        let (lost, polls) = (std::mem::replace(&mut self.tally.lost, Lost::new_zeroed()), self.tally.polls);
        if lost.since != 0 {
            let (since, until) = (lost.since.max(self.latest), if polls.count > 0 { polls.first } else { self.end() });
            return Some(Item::Gap(Gap { since, until: until.max(since), events: lost.events }));
        }
        (std::mem::take(&mut self.tally.polls.count) > 0).then_some(Item::Polls(polls))
    }
}
