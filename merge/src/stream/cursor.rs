//! Groups one thread's events into items: each MPI call becomes one item, with everything between its Enter and Leave.

use super::{item::Item, merged::Merged, reader::Setting};
use crate::{
    call::{Call, CallId, End, Moment},
    input::Input,
    tree::{Process, Thread},
};
use anyhow::Result;
use rtrace_probes::layout::{Leave, Lost, Metrics, Outcome, Polls, Step};
use rtrace_spool::{Event, ThreadId};

#[derive(Clone, Copy)]
enum Current {
    /// The item is in `Cursor::call`, whose buffers are reused.
    Call,
    /// The item is the next of `Cursor::events`.
    UserEvent,
    Polls(Polls),
    /// Events were lost until `Cursor::latest`.
    Gap(Lost),
    Done,
}

pub struct Cursor<'a> {
    events: Merged<'a>,
    /// The current item is from the preloaded library.
    pub is_in_process: bool,
    current: Current,
    call: Call,
    /// The counters for the current user event, or for the next event.
    metrics: Option<Metrics>,
    /// The end of the last item, or the last time that is known within a call.
    latest: u64,
    /// When the thread or the recording ended.
    end: u64,
    /// What begins after this time is left out.
    last_start: u64,
}

impl<'a> Cursor<'a> {
    pub fn open(input: &'a Input<'a>, process: &Process, thread: &'a Thread, reports_progress: bool) -> Result<Self> {
        let recording = input.tree.recording(process);
        let (end, last_start) = (thread.ended.unwrap_or(recording.stopped), recording.stopping.unwrap_or(u64::MAX));
        let setting = Setting { progress: reports_progress.then_some(input), spool: &input.host(process).spool, end };
        let (events, call) = (Merged::open(setting, thread)?, Call::default());
        Ok(Self {
            events,
            is_in_process: false,
            current: Current::Call,
            call,
            metrics: None,
            latest: 0,
            end,
            last_start,
        })
    }

    #[inline(always)]
    pub fn item(&self) -> Item<'_> {
        match self.current {
            Current::Call => Item::Call(&self.call),
            Current::UserEvent => match self.events.peek() {
                Some(next) => {
                    Item::Event(next.calls.event(), Moment { time: self.latest, metrics: self.metrics.as_ref() })
                }
                None => Item::Done,
            },
            Current::Polls(polls) => Item::Event(Event::Polls(polls), Moment { time: polls.first, metrics: None }),
            Current::Gap(lost) => Item::Event(Event::Lost(lost), Moment { time: self.latest, metrics: None }),
            Current::Done => Item::Done,
        }
    }

    /// When the current item ends.
    pub fn item_end(&self) -> u64 {
        self.latest
    }

    /// The number of each stream's events, up to the end of the current item.
    pub fn positions(&self) -> impl Iterator<Item = (ThreadId, u64)> {
        self.events.positions(matches!(self.current, Current::UserEvent))
    }

    pub fn call_mut(&mut self) -> Option<&mut Call> {
        matches!(self.current, Current::Call).then_some(&mut self.call)
    }

    /// Moves to the next item, and returns its start time.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<Option<u64>> {
        if let Current::UserEvent = self.current {
            self.current = Current::Call;
            self.events.skip()?;
        }
        self.metrics = None;
        while let Some(next) = self.events.peek() {
            if next.calls.time() > self.last_start && !began_by(next.calls.event(), self.last_start) {
                self.events.skip()?;
                continue;
            }
            self.is_in_process = next.is_in_process;
            if let Event::Enter { call: id, place, caller, arguments } = next.calls.event() {
                let call = &mut self.call;
                (call.id, call.enter, call.place, call.caller) = (CallId(id), next.calls.time(), place, caller);
                call.arguments = arguments.first();
                call.outputs.clear();
                call.inner.clear();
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

    /// Consumes or selects the next event. If that is an item, returns its start time.
    #[inline(never)]
    fn read_between_calls(&mut self) -> Result<Option<u64>> {
        let Some(next) = self.events.peek() else { return Ok(None) };
        let time = next.calls.time();
        let found = match next.calls.event() {
            event if event.is_user_event() => {
                (self.current, self.latest) = (Current::UserEvent, time);
                return Ok(Some(time));
            }
            Event::Metrics(metrics) => {
                self.metrics = Some(metrics.get());
                None
            }
            Event::Polls(mut polls) => {
                // The probes end a fold before a function's event. Enforce that for the events that they could not see.
                polls.last = polls.last.min(self.events.limit()).max(polls.first);
                Some((Current::Polls(polls), polls.first, polls.last))
            }
            Event::Lost(lost) => Some(gap(self.latest, lost, time)),
            // The kernel's probes have seen the exception land, which has ended the call already.
            Event::Leave(Leave { outcome: Outcome::UNWOUND, .. }) if self.call.end == End::Escaped => None,
            // The call's Enter was lost, so its Leave counts as lost too.
            Event::Leave(_) => Some(gap(self.latest, Lost { since: self.latest, events: 1 }, time)),
            _ => None,
        };
        self.events.skip()?;
        let Some((current, start, end)) = found else { return Ok(None) };
        (self.current, self.latest) = (current, end);
        Ok(Some(start))
    }

    /// Reads the rest of the call whose Enter is the next event. Returns when and how the call ended.
    #[inline(always)]
    fn read_to_leave(&mut self) -> Result<(u64, End)> {
        self.latest = self.call.enter;
        loop {
            self.events.skip()?;
            if let Some(next) = self.events.peek()
                && let Event::Leave(Leave { result, outcome }) = next.calls.event()
            {
                let time = next.calls.time();
                self.events.skip()?;
                return Ok((time, if outcome == Outcome::RETURNED { End::Returned(result) } else { End::Escaped }));
            }
            if let Some(end) = self.read_within_call() {
                return Ok(end);
            }
        }
    }

    /// Adds the next event to the call, unless it shows that the call has ended without a Leave.
    #[inline(never)]
    fn read_within_call(&mut self) -> Option<(u64, End)> {
        let Some(next) = self.events.peek() else { return Some((self.end.max(self.latest), End::Unseen)) };
        let time = next.calls.time();
        match next.calls.event() {
            Event::Lost(lost) => return Some((lost.since.max(self.latest), End::Unseen)),
            // The other kind of probe has seen an exception land above the call.
            Event::Frame { step: Step::UNWOUND, frame }
                if next.is_in_process != self.is_in_process && frame.place > self.call.place =>
            {
                return Some((time, End::Escaped));
            }
            Event::Frame { step: Step::REPLACED, .. } | Event::Enter { .. } | Event::Polls(_) => {
                return Some((time, End::Unseen));
            }
            Event::Metrics(metrics) => {
                self.call.metrics[1] = Some(metrics.get());
                next.calls.copy_to(&mut self.call.inner);
            }
            event if event.is_user_event() => {
                (self.call.metrics[1], self.latest) = (None, time);
                next.calls.copy_to(&mut self.call.inner);
            }
            event => self.call.outputs.add(event),
        }
        None
    }
}

/// The item for lost events, with its start and its end.
fn gap(latest: u64, Lost { since, events }: Lost, until: u64) -> (Current, u64, u64) {
    let since = since.max(latest);
    (Current::Gap(Lost { since, events }), since, until.max(since))
}

/// Whether a record that was written after `time` tells of something that began no later.
fn began_by(event: Event<'_>, time: u64) -> bool {
    matches!(event, Event::Lost(Lost { since: start, .. }) | Event::Polls(Polls { first: start, .. }) if start <= time)
}
