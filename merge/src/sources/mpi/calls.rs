//! Writes the regions of one process's MPI calls.

use super::{records::Records, refs::Refs, sites::Sites};
use crate::{
    call::{Call, End},
    mpi::replay::Replay,
    output::{Attribute, Class, ProcessContext, Timeline, Visit},
    stream::{self, Item},
};
use anyhow::Result;
use rtrace_probes::{
    layout::{Frame, Polls, Step},
    nesting::Ending,
};
use rtrace_spool::Event;
use rustc_hash::FxHashSet;

/// A call that has other visits around it or inside it. `Calls` writes its Enter and Leave, not the timeline.
static CALL: Class = Class::PLAIN;
/// The call that a thread was in when rtrace attached to it.
static BLOCKED: Class = Class::PLAIN;

pub struct Calls<'a> {
    refs: &'a Refs,
    pub replay: Replay<'a>,
    pub records: Records<'a>,
    pub sites: Sites<'a>,
    /// The number of calls that an exception or a jump has left.
    pub escaped: u64,
    /// The current call is on its timeline's stack. Most calls need not be, which saves time.
    is_nested: bool,
    /// The number of the current call's actions that were written at its entry.
    early_actions: usize,
    /// The locations that are in a `BLOCKED` call whose return address has no probe.
    unwatched: FxHashSet<usize>,
}

fn frame_at(place: u64) -> Frame {
    Frame { place, subject: 0, goroutine: 0 }
}

/// The polls are taken to be spread evenly.
fn part_since(polls: &Polls, since: u64) -> Option<Polls> {
    if polls.first >= since {
        return Some(*polls);
    }
    let share = polls.last.checked_sub(since)? as f64 / (polls.last - polls.first) as f64;
    let (count, busy) = ((f64::from(polls.count) * share).ceil() as u32, (polls.busy as f64 * share) as u64);
    Some(Polls { first: since, count, busy, ..*polls })
}

impl<'a> Calls<'a> {
    pub fn new(context: ProcessContext<'a>, refs: &'a Refs) -> Self {
        let ProcessContext { job, process, .. } = context;
        let (tree, index) = (&job.input.tree, process.index);
        let mut replay = Replay::new(&tree.program(index).placement, Some(job.comms.neighbours(index)));
        replay.attach(tree, process.attach.as_ref(), &job.surveys[index.0].first_collectives);
        replay.resume(job.input.expired(process));
        let (records, sites) = (Records::new(context, refs), Sites::new(context, refs));
        Self {
            refs,
            replay,
            records,
            sites,
            escaped: 0,
            is_nested: false,
            early_actions: 0,
            unwatched: FxHashSet::default(),
        }
    }

    #[inline(always)]
    pub fn enter(&mut self, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        self.end_unwatched(timeline, call.enter)?;
        self.is_nested = timeline.nesting.innermost().is_some() || !call.inner.is_empty();
        if self.is_nested {
            let frame = frame_at(call.place);
            timeline.step(Step::ENTERED, &frame, call.start())?;
            timeline.enter_frame(Visit::new(&CALL, 0, None), &frame, call.start())?;
            // Events of callbacks and signal handlers must not close the call or anything around it.
            timeline.nesting.protect();
        }
        let site = self.sites.of(call);
        if !call.is_hidden() {
            let (is_cut, events) = (call.enter < timeline.since, timeline.edge(call.start())?);
            if is_cut {
                events.attribute(Attribute::BeginUnseen.into(), 1)?;
            }
            site.name.map_or(Ok(()), |name| events.text_attribute(Attribute::Caller.into(), name))?;
            events.enter(call.enter, site.region)?;
        }
        self.early_actions = 0;
        for action in self.replay.interpret(timeline.context.host.calls.get(call.id), call) {
            if !action.is_at_entry() {
                break;
            }
            self.records.write(&mut timeline.location, call, action)?;
            self.early_actions += 1;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn leave(&mut self, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        if self.is_nested {
            timeline.nesting.close_inside(if call.end == End::Escaped { Ending::Unwound } else { Ending::CutOff });
            timeline.write_closed(call.finish())?;
        }
        for action in &self.replay.actions()[self.early_actions..] {
            self.records.write(&mut timeline.location, call, action)?;
        }
        if !call.is_hidden() {
            let time = call.leave.saturating_sub(call.enter.max(timeline.since));
            let (site, events) = (self.sites.current(), timeline.edge(call.finish())?);
            if !matches!(call.end, End::Returned(_)) {
                events.attribute(Attribute::EndUnseen.into(), 1)?;
            }
            events.leave(call.leave, site.region)?;
            (site.calls, site.time) = (site.calls + 1, site.time.saturating_add(time));
            self.escaped += u64::from(call.end == End::Escaped);
        }
        if self.is_nested {
            timeline.nesting.close_innermost(Ending::Seen);
            // A function that made this call as its tail call ends with it.
            if matches!(call.end, End::Returned(_)) {
                timeline.nesting.step(Step::RETURNED, &frame_at(call.place));
            }
            timeline.write_closed(call.finish())?;
        }
        Ok(())
    }

    pub fn polls(&mut self, timeline: &mut Timeline<'a>, polls: &Polls) -> Result<()> {
        let Some(polls) = &part_since(polls, timeline.since) else { return Ok(()) };
        let region = self.refs.poll_regions[&polls.functions];
        let attributes = [(Attribute::Polls, polls.count.into()), (Attribute::PollTime, polls.busy)];
        timeline.close_expired(polls.first)?;
        self.end_unwatched(timeline, polls.first)?;
        timeline.location.span(region, (polls.first, polls.last), &attributes)?;
        timeline.counts.add(region, polls.count.into(), polls.busy);
        Ok(())
    }

    /// Opens the call that the thread was in at the attach, if any. It ends as a tail call does, when the thread
    /// continues at its return address.
    pub fn enter_blocked(&mut self, timeline: &mut Timeline<'a>) -> Result<()> {
        let (context, nth, moment) = (timeline.context, timeline.location.nth, timeline.later(0));
        // A call that has returned since, and expired, has left no sign of that but the time of its end.
        let has_expired = context.thread(nth).kept.as_ref().is_some_and(|&(_, counted_until)| counted_until > 0);
        let Some(blocked) = context.thread(nth).blocked.as_ref().filter(|_| !has_expired) else { return Ok(()) };
        let (region, frame) = (self.refs.named_regions[&blocked.call], frame_at(blocked.place));
        let is_watched = !context.host.functions.unwatched.contains(&blocked.return_address);
        // A thread that was on its way into the call, as in the PLT, hits the call's probe before it has returned.
        let is_same_call = |item: &Item<'_>| match item {
            Item::Call(call) => call.caller == blocked.caller,
            Item::Event(Event::Polls(polls), _) => self.refs.poll_regions.get(&polls.functions) == Some(&region),
            _ => false,
        };
        if is_watched && stream::begins_with(context.job.input, context.process, context.thread(nth), is_same_call)? {
            return Ok(());
        }
        let events = timeline.location.at(moment.time)?;
        let numbers = [
            (Attribute::BeginUnseen, Some(1)),
            (Attribute::Peer, blocked.source.or(blocked.destination)),
            (Attribute::Tag, blocked.tag),
        ];
        for (attribute, number) in numbers {
            number
                .and_then(|number| u64::try_from(number).ok())
                .map_or(Ok(()), |number| events.attribute(attribute.into(), number))?;
        }
        if let Some(at) = self.sites.place(blocked.caller, moment.time) {
            events.text_attribute(Attribute::Caller.into(), self.refs.call_sites[context.process.host][at])?;
        }
        timeline.enter_frame(Visit::new(&BLOCKED, 0, Some(region)), &frame, moment)?;
        timeline.nesting.step(Step::JUMPED, &frame);
        self.unwatched.extend((!is_watched).then_some(nth));
        Ok(())
    }

    /// A blocked call whose return address has no probe is over by the thread's next call.
    #[inline(always)]
    fn end_unwatched(&mut self, timeline: &mut Timeline<'a>, time: u64) -> Result<()> {
        if !self.unwatched.is_empty()
            && self.unwatched.remove(&timeline.location.nth)
            && timeline.innermost_is(&BLOCKED)
        {
            timeline.nesting.close_innermost(Ending::CutOff);
            timeline.write_closed(timeline.later(time))?;
        }
        Ok(())
    }

    /// If the thread is still in the call that it was in at the attach: that call's site, if it is known.
    pub fn stuck_site(&self, timeline: &Timeline<'_>) -> Option<Option<usize>> {
        let thread = timeline.context.thread(timeline.location.nth);
        let blocked = thread.blocked.as_ref().filter(|_| timeline.innermost_is(&BLOCKED))?;
        Some(self.sites.place(blocked.caller, thread.created))
    }
}
