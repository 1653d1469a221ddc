//! The second replay of a process, which writes its locations.

use super::{
    Job,
    lifetimes::{Location, creations, switches},
    names::{Attribute, Region},
    records::Records,
    refs::Refs,
    sites::Sites,
    timeline::{Counts, Moment, Timeline, What},
};
use crate::{
    Dropped,
    call::{Call, End},
    hosts::Host,
    locations::Group,
    replay::Replay,
    stream::{self, Item},
    tree::{Process, Switch},
};
use anyhow::Result;
use rtrace_otf2::{Archive, RegionRef};
use rtrace_probes::layout::{Frame, Step};
use rustc_hash::FxHashSet;
use std::{collections::VecDeque, mem::take};

#[derive(Clone, Copy, Default)]
pub struct LocationTotals {
    pub events: u64,
    pub lost: u64,
    pub ended: u64,
    pub preempted: u64,
    /// It never left the call that it was found in; with that call's site.
    pub stuck: Option<Option<usize>>,
}

#[derive(Default)]
pub struct Written {
    /// In the order of `Group::threads`.
    pub locations: Vec<LocationTotals>,
    pub counts: Counts,
    pub dropped: Dropped,
    pub escaped_calls: u64,
    pub migrations: u64,
}

/// What all of a process's locations are written from.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub job: &'a Job<'a>,
    pub refs: &'a Refs,
    pub archive: &'a Archive,
    pub process: &'a Process,
    pub host: &'a Host,
    pub group: &'a Group,
    pub switches: &'a [Switch],
}

pub(super) struct Writer<'a> {
    pub stage: Stage<'a>,
    replay: Replay<'a>,
    records: Records<'a>,
    sites: Sites<'a>,
    creations: Vec<VecDeque<(u64, u64)>>,
    /// A location is open only from its first event to its last, since a process may go through thousands of threads.
    pub timelines: Vec<Option<Box<Timeline<'a>>>>,
    pub open: FxHashSet<usize>,
    written: Written,
}

pub fn write(job: &Job<'_>, refs: &Refs, archive: &Archive, group: &Group) -> Result<Written> {
    let written = Written { locations: vec![LocationTotals::default(); group.threads.len()], ..Written::default() };
    let Some(index) = group.process else {
        archive.events(group.location(0), &[], 0.0)?.close()?;
        return Ok(written);
    };
    let (tree, process) = (&job.source.tree, job.source.tree.process(index));
    let switches = &switches(job, process);
    let stage = Stage { job, refs, archive, process, host: job.source.host(process), group, switches };
    let mut writer = Writer {
        stage,
        replay: Replay::new(&tree.program(index).placement, Some(job.comms.neighbours(index))),
        records: Records::new(job, refs, index),
        sites: Sites::new(stage),
        creations: creations(process, group),
        timelines: group.threads.iter().map(|_| None).collect(),
        open: FxHashSet::default(),
        written,
    };
    writer.replay.attach(tree, process.attach.as_ref(), &job.surveys[index.0].first_collectives);
    let nths: Vec<_> = (0..process.threads.len()).map(|place| group.threads.binary_search(&place).ok()).collect();
    stream::for_each(job.source, process, |place, item| {
        let Some(nth) = nths[place] else { return Ok(()) };
        writer.item(nth, item)
    })?;
    for nth in 0..group.threads.len() {
        if writer.written.locations[nth].events == 0 {
            writer.take(nth).and_then(|timeline| writer.end(nth, *timeline))?;
        }
    }
    writer.sites.add_to(&mut writer.written.counts);
    Ok(Written { dropped: writer.records.dropped, ..writer.written })
}

impl<'a> Writer<'a> {
    #[inline(always)]
    fn take(&mut self, nth: usize) -> Result<Box<Timeline<'a>>> {
        self.timelines[nth].take().map_or_else(|| self.begin(nth), Ok)
    }

    #[cold]
    fn begin(&mut self, nth: usize) -> Result<Box<Timeline<'a>>> {
        self.open.insert(nth);
        let mut timeline =
            Timeline::new(self.stage, Location::begin(&self.stage, nth, take(&mut self.creations[nth]))?);
        if let Some(blocked) = &self.stage.process.threads[self.stage.group.threads[nth]].blocked {
            timeline.enter_blocked(blocked, self.sites.place(blocked.caller, timeline.location.latest))?;
        }
        Ok(Box::new(timeline))
    }

    #[inline(always)]
    fn item(&mut self, nth: usize, item: Item<'_>) -> Result<()> {
        let (mut timeline, refs) = (self.take(nth)?, self.stage.refs);
        match item {
            Item::Call(call) => self.call(&mut timeline, call)?,
            Item::UserEvent(user_event) => self.user_event(nth, &mut timeline, user_event)?,
            Item::Polls(polls) => {
                let region = refs.poll_region(polls.functions);
                let attributes = [(Attribute::Polls, polls.count.into()), (Attribute::PollTime, polls.busy)];
                timeline.close_dropped(polls.first)?;
                timeline.end_blocked(polls.first)?;
                span(&mut timeline.location, region, (polls.first, polls.last), &attributes)?;
                timeline.counts.add(region, polls.count.into(), polls.busy);
            }
            Item::Gap(gap) => {
                self.replay.lose_track(gap.since);
                timeline.cut_off(gap.since)?;
                timeline.has_gap = true;
                let (region, since) = (refs.region(&Region::of_loss()), timeline.later(gap.since).time);
                span(
                    &mut timeline.location,
                    region,
                    (since, gap.until.max(since)),
                    &[(Attribute::LostEvents, gap.events)],
                )?;
                self.written.locations[nth].lost = self.written.locations[nth].lost.saturating_add(gap.events);
            }
            // What is open may yet be closed by another thread.
            Item::Done if !timeline.teams.is_empty() || timeline.nesting.goroutine().is_some() => {}
            Item::Done => return self.end(nth, *timeline),
        }
        self.timelines[nth] = Some(timeline);
        Ok(())
    }

    #[inline(never)]
    fn call(&mut self, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        let [entry, end] = [(call.enter, &call.metrics[0]), (call.leave, &call.metrics[1])]
            .map(|(time, metrics)| Moment { time, metrics: metrics.as_ref() });
        let (frame, site) = (Frame { place: call.place, subject: 0, goroutine: 0 }, self.sites.of(call));
        timeline.end_blocked(call.enter)?;
        let is_nested = timeline.nesting.innermost().is_some() || !call.inner.is_empty();
        if is_nested {
            timeline.step(Step::ENTERED, &frame, entry)?;
            let visit = timeline.visit(What::Call, None, entry)?;
            timeline.nesting.enter(&frame, visit);
        }
        if !call.is_hidden() {
            let events = timeline.edge(entry)?;
            site.name.map_or(Ok(()), |name| events.text_attribute(Attribute::Caller.into(), name))?;
            events.enter(call.enter, site.region)?;
        }
        let actions = self.replay.interpret(self.stage.host.calls.get(call.id), call);
        let (early, late) = actions.split_at(actions.iter().take_while(|action| action.is_at_entry()).count());
        for action in early {
            self.records.write(&mut timeline.location, call, action)?;
        }
        if is_nested {
            timeline.inside_call(call, end)?;
        }
        for action in late {
            self.records.write(&mut timeline.location, call, action)?;
        }
        if !call.is_hidden() {
            let events = timeline.edge(end)?;
            if !matches!(call.end, End::Returned(_)) {
                events.attribute(Attribute::EndUnseen.into(), 1)?;
            }
            events.leave(call.leave, site.region)?;
            (site.calls, site.time) = (site.calls + 1, site.time.saturating_add(call.leave.saturating_sub(call.enter)));
            self.written.escaped_calls += u64::from(call.end == End::Escaped);
        }
        if is_nested {
            timeline.after_call(call, &frame, end)?;
        }
        Ok(())
    }

    fn end(&mut self, nth: usize, mut timeline: Timeline<'a>) -> Result<()> {
        let stopped = self.stage.job.source.tree.recording(self.stage.process).stopped;
        let thread = &self.stage.process.threads[self.stage.group.threads[nth]];
        let blocked = thread
            .blocked
            .as_ref()
            .filter(|_| timeline.nesting.innermost().is_some_and(|visit| visit.what == What::Blocked));
        let site = blocked.and_then(|blocked| self.sites.place(blocked.caller, thread.born));
        let written = &mut self.written;
        written.locations[nth].stuck = blocked.map(|_| site);
        timeline.cut_off(timeline.location.thread_end(stopped))?;
        let ended = timeline.location.end(stopped)?;
        // With a clock's offset added, such a time would overflow.
        anyhow::ensure!(ended.time < 1 << 62, "a spool is damaged: it has a time that lies centuries ahead");
        let totals = &mut written.locations[nth];
        (totals.events, totals.ended) =
            (ended.events, self.stage.job.clocks.global(self.stage.process.host, ended.time));
        totals.preempted = ended.off_cpu_intervals.preempted;
        written.migrations += ended.off_cpu_intervals.migrations;
        written.counts.inferred_ends += timeline.counts.inferred_ends;
        written.counts.misnested += timeline.counts.misnested;
        timeline
            .counts
            .regions
            .into_iter()
            .for_each(|(region, total)| written.counts.add(region, total.calls, total.time));
        self.open.remove(&nth);
        Ok(())
    }
}

fn span(
    location: &mut Location<'_>,
    region: RegionRef,
    (start, end): (u64, u64),
    attributes: &[(Attribute, u64)],
) -> Result<()> {
    let events = location.at(start)?;
    attributes.iter().try_for_each(|&(attribute, value)| events.attribute(attribute.into(), value))?;
    events.enter(start, region)?;
    Ok(location.at(end)?.leave(end, region)?)
}
