//! Opens and closes one process's locations, and passes its events to the sources.

use crate::{
    call::{Call, Moment},
    job::Job,
    locations::Group,
    output::{
        Creations, Location, LocationTotals, ProcessContext, ProcessTotals, Registry, Timeline, Timelines, switches,
    },
    source::Source,
    stream::{self, Item},
};
use anyhow::{Result, ensure};
use rtrace_otf2::Archive;
use rtrace_spool::Event;
use std::mem::take;

struct Writer<'a, S: Source> {
    context: ProcessContext<'a>,
    archive: &'a Archive,
    sources: &'a S,
    state: S::State<'a>,
    creations: Vec<Creations>,
    timelines: Timelines<'a>,
    totals: ProcessTotals,
}

pub fn write<S: Source>(
    job: &Job<'_>,
    sources: &S,
    registry: &Registry,
    archive: &Archive,
    group: &Group,
) -> Result<ProcessTotals> {
    let totals =
        ProcessTotals { locations: vec![LocationTotals::default(); group.threads.len()], ..Default::default() };
    let Some(process) = group.process.map(|index| job.input.tree.process(index)) else {
        archive.events(group.location(0), &[], 0.0)?.close()?;
        return Ok(totals);
    };
    let switches = &switches(job, process);
    let context = ProcessContext { job, registry, process, host: job.input.host(process), group, switches };
    let (creations, timelines) = (Creations::of(process, group), Timelines::new(group.threads.len()));
    let mut writer =
        Writer { context, archive, sources, state: sources.begin_process(context), creations, timelines, totals };
    let nths: Vec<_> = (0..process.threads.len()).map(|place| group.threads.binary_search(&place).ok()).collect();
    stream::for_each(job.input, process, |place, item| {
        let Some(nth) = nths[place] else { return Ok(()) };
        writer.item(nth, item)
    })?;
    for nth in 0..group.threads.len() {
        if writer.totals.locations[nth].events == 0 {
            writer.take(nth).and_then(|timeline| writer.end(nth, *timeline))?;
        }
    }
    sources.end_process(writer.state, &mut writer.totals.counts);
    Ok(writer.totals)
}

impl<'a, S: Source> Writer<'a, S> {
    #[inline(always)]
    fn take(&mut self, nth: usize) -> Result<Box<Timeline<'a>>> {
        self.timelines.take(nth).map_or_else(|| self.begin(nth), Ok)
    }

    #[cold]
    fn begin(&mut self, nth: usize) -> Result<Box<Timeline<'a>>> {
        self.timelines.open.insert(nth);
        let location = Location::begin(self.context, self.archive, nth, take(&mut self.creations[nth]))?;
        let mut timeline = Box::new(Timeline::new(self.context, location));
        self.sources.begin_thread(&mut self.state, &mut timeline)?;
        Ok(timeline)
    }

    #[inline(always)]
    fn item(&mut self, nth: usize, item: &Item<'_>) -> Result<()> {
        let mut timeline = self.take(nth)?;
        match item {
            Item::Call(call) => self.call(&mut timeline, call)?,
            Item::Event(event, moment) => self.event(&mut timeline, event, *moment)?,
            Item::Done if S::keeps_open(&self.state, &timeline) => {}
            Item::Done => return self.end(nth, *timeline),
        }
        self.timelines.put_back(nth, timeline);
        Ok(())
    }

    #[inline(never)]
    fn call(&mut self, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        self.sources.enter_call(&mut self.state, timeline, call)?;
        if !call.inner.is_empty() {
            timeline.is_in_call = true;
            call.for_each_inner(|event, moment| self.event(timeline, event, moment))?;
            timeline.is_in_call = false;
        }
        self.sources.leave_call(&mut self.state, timeline, call)
    }

    #[inline(never)]
    fn event(&mut self, timeline: &mut Timeline<'a>, event: &Event<'_>, moment: Moment<'_>) -> Result<()> {
        self.sources.write(&mut self.state, timeline, &mut self.timelines, event, moment)
    }

    fn end(&mut self, nth: usize, mut timeline: Timeline<'a>) -> Result<()> {
        let ProcessContext { job, process, .. } = self.context;
        let stopped = job.input.tree.recording(process).stopped;
        self.sources.end_thread(&mut self.state, &timeline);
        timeline.cut_off(timeline.location.thread_end(stopped))?;
        let (events, time) = timeline.location.end(stopped)?;
        // With a clock's offset added, such a time would overflow.
        ensure!(time < 1 << 62, "a spool is damaged: it has a time that lies centuries ahead");
        let (lost, ended) = (timeline.lost.unwrap_or(0), job.clocks.global(process.host, time));
        self.totals.locations[nth] = LocationTotals { events, lost, ended };
        self.totals.counts.absorb(timeline.counts);
        self.timelines.open.remove(&nth);
        Ok(())
    }
}
