//! Puts one thread's calls together from their records.

use super::{Gap, Item, merged::Merged, reader::Setting};
use crate::{
    Source,
    call::{Call, CallId, End, UserEvent},
    tree::{Process, Thread},
};
use anyhow::Result;
use rtrace_probes::{
    Record,
    layout::{self, Frame, Kind, Leave, Lost, Metrics, Outcome, Polls, Step},
};
use zerocopy::{FromBytes, FromZeros};

#[derive(Clone, Copy)]
enum Current {
    /// In `Cursor::call`, whose buffers are used again.
    Call,
    /// It is the next of the records.
    UserEvent,
    Polls(Polls),
    Gap(Gap),
    Done,
}

pub struct Cursor<'a> {
    records: Merged<'a>,
    /// The current item was recorded in the process.
    pub is_fed: bool,
    current: Current,
    call: Call,
    /// Those of the current user event, or of the next record.
    metrics: Option<Metrics>,
    /// The end of the last item, or the last time that is known within a call.
    latest: u64,
    end: u64,
}

impl<'a> Cursor<'a> {
    pub fn open(source: &'a Source<'a>, process: &Process, thread: &'a Thread, is_progress: bool) -> Result<Self> {
        let end = thread.ended.unwrap_or(source.tree.recording(process).stopped);
        let setting = Setting { progress: is_progress.then_some(source), spool: &source.host(process).spool, end };
        let (records, call) = (Merged::open(setting, thread)?, Call::default());
        Ok(Self { records, is_fed: false, current: Current::Call, call, metrics: None, latest: 0, end })
    }

    #[inline(always)]
    pub fn item(&self) -> Item<'_> {
        match self.current {
            Current::Call => Item::Call(&self.call),
            Current::UserEvent => {
                let user_event = |(record, _)| Item::UserEvent(UserEvent { record, metrics: self.metrics.as_ref() });
                self.records.peek().map_or(Item::Done, user_event)
            }
            Current::Polls(polls) => Item::Polls(polls),
            Current::Gap(gap) => Item::Gap(gap),
            Current::Done => Item::Done,
        }
    }

    pub fn call_mut(&mut self) -> Option<&mut Call> {
        matches!(self.current, Current::Call).then_some(&mut self.call)
    }

    /// Moves on, and returns when the new item starts.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<Option<u64>> {
        if let Current::UserEvent = self.current {
            self.current = Current::Call;
            self.records.skip()?;
        }
        self.metrics = None;
        while let Some((record, is_fed)) = self.records.peek() {
            self.is_fed = is_fed;
            if matches!(record.header.kind, Kind::CALL | Kind::ENTER) {
                begin(&mut self.call, record);
                self.call.metrics = [self.metrics, None];
                (self.call.leave, self.call.end) = self.read_to_leave()?;
                (self.current, self.latest) = (Current::Call, self.call.leave);
                return Ok(Some(self.call.enter));
            }
            if let Some(start) = self.read_between_calls()? {
                return Ok(Some(start));
            }
        }
        self.current = Current::Done;
        Ok(None)
    }

    /// If the next record is an item, returns when that starts.
    #[inline(never)]
    fn read_between_calls(&mut self) -> Result<Option<u64>> {
        let Some((record, _)) = self.records.peek() else { return Ok(None) };
        let time = record.header.time;
        let found = match record.header.kind {
            Kind::FRAME | Kind::NOTE | Kind::JOIN | Kind::SCRIPT | Kind::GRAPH => {
                (self.current, self.latest) = (Current::UserEvent, time);
                return Ok(Some(time));
            }
            Kind::METRICS => {
                self.metrics = Some(record.read_padded());
                None
            }
            Kind::POLLS => {
                let mut polls: Polls = record.read_padded();
                // The probes end a fold before a function's event; this holds even if they could not see that.
                polls.last = polls.last.min(self.records.limit()).max(polls.first);
                Some((Current::Polls(polls), polls.first, polls.last))
            }
            Kind::LOST => Some(gap(self.latest, record.read_padded(), time)),
            // The kernel's probes have seen the exception land, which has ended the call already.
            Kind::LEAVE
                if record.read_padded::<Leave>().outcome == Outcome::UNWOUND && self.call.end == End::Escaped =>
            {
                None
            }
            // Its ENTER was lost, and without it this is lost too.
            Kind::LEAVE => Some(gap(self.latest, Lost { since: self.latest, events: 1 }, time)),
            _ => None,
        };
        self.records.skip()?;
        let Some((current, start, end)) = found else { return Ok(None) };
        (self.current, self.latest) = (current, end);
        Ok(Some(start))
    }

    /// The next record is the call's first.
    #[inline(always)]
    fn read_to_leave(&mut self) -> Result<(u64, End)> {
        self.latest = self.call.enter;
        loop {
            self.records.skip()?;
            if let Some((record, _)) = self.records.peek()
                && record.header.kind == Kind::LEAVE
            {
                let (time, Leave { result, outcome }) =
                    (record.header.time, record.read().unwrap_or_else(Leave::new_zeroed));
                self.records.skip()?;
                return Ok((time, if outcome == Outcome::RETURNED { End::Returned(result) } else { End::Escaped }));
            }
            if let Some(end) = self.read_within_call() {
                return Ok(end);
            }
        }
    }

    /// Adds the next record to the call, unless it shows that the call has ended without a LEAVE.
    #[inline(never)]
    fn read_within_call(&mut self) -> Option<(u64, End)> {
        let Some((record, is_fed)) = self.records.peek() else { return Some((self.end.max(self.latest), End::Unseen)) };
        let time = record.header.time;
        let lands_above = || is_fed != self.is_fed && record.read_padded::<Frame>().place > self.call.place;
        match (record.header.kind, record.header.detail) {
            (Kind::LOST, _) => return Some((record.read_padded::<Lost>().since.max(self.latest), End::Unseen)),
            (Kind::FRAME, Step::UNWOUND) if lands_above() => return Some((time, End::Escaped)),
            (Kind::FRAME, Step::REPLACED) | (Kind::CALL | Kind::ENTER | Kind::POLLS, _) => {
                return Some((time, End::Unseen));
            }
            (Kind::METRICS, _) => {
                self.call.metrics[1] = Some(record.read_padded());
                record.append_to(&mut self.call.inner);
            }
            (Kind::FRAME | Kind::NOTE | Kind::JOIN | Kind::SCRIPT | Kind::GRAPH, _) => {
                (self.call.metrics[1], self.latest) = (None, time);
                record.append_to(&mut self.call.inner);
            }
            _ => record.append_to(&mut self.call.outputs),
        }
        None
    }
}

#[inline(always)]
fn begin(call: &mut Call, record: Record<'_>) {
    let origin = layout::Call::read_from_prefix(record.body).ok().filter(|_| record.header.kind == Kind::CALL);
    let (origin, given) = origin.unwrap_or((layout::Call::new_zeroed(), record.body));
    // Word by word, since wider loads would stall on the words that have just been unpacked.
    let given = given.as_chunks().0;
    call.arguments = std::array::from_fn(|nth| given.get(nth).copied().map_or(0, u64::from_le_bytes));
    (call.id, call.enter) = (CallId(record.header.detail), record.header.time);
    (call.place, call.caller) = (origin.place, origin.caller);
    call.outputs.clear();
    call.inner.clear();
}

fn gap(latest: u64, Lost { since, events }: Lost, until: u64) -> (Current, u64, u64) {
    let since = since.max(latest);
    (Current::Gap(Gap { since, until: until.max(since), events }), since, until.max(since))
}
