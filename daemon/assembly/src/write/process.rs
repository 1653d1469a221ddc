//! The second replay of a process, which writes its regions.

use super::{
    Job,
    lifetimes::{Location, creations},
    names::{Attribute, LOST_REGION},
    records::Records,
    refs::Refs,
};
use crate::{
    Dropped,
    call::{Call, End},
    locations::Group,
    replay::Replay,
    stream::{self, Item},
};
use anyhow::Result;
use rtrace_otf2::{Archive, RegionRef};
use rustc_hash::FxHashMap;
use std::{collections::hash_map::Entry, mem::take};

#[derive(Clone, Copy, Default)]
pub struct LocationTotals {
    pub events: u64,
    pub lost: u64,
    pub ended: u64,
}

#[derive(Default)]
pub struct Written {
    /// In the order of `Group::threads`.
    pub locations: Vec<LocationTotals>,
    /// The number of calls, and the time in them.
    pub regions: FxHashMap<RegionRef, (u64, u64)>,
    pub dropped: Dropped,
    pub escaped_calls: u64,
}

impl Written {
    fn count(&mut self, region: RegionRef, calls: u64, time: u64) {
        let totals = self.regions.entry(region).or_default();
        *totals = (totals.0 + calls, totals.1.saturating_add(time));
    }
}

pub fn write(job: &Job<'_>, refs: &Refs, archive: &Archive, group: &Group) -> Result<Written> {
    let mut written = Written { locations: vec![LocationTotals::default(); group.threads.len()], ..Written::default() };
    let Some(index) = group.process else {
        archive.events(group.location(0))?.close()?;
        return Ok(written);
    };
    let (tree, process) = (&job.source.tree, job.source.tree.process(index));
    let mut replay = Replay::new(&tree.program(index).placement, Some(job.comms.neighbours(index)));
    let mut records = Records::new(job, refs, index);
    let mut creations = creations(process, group);
    let mut begin = |nth| Location::begin((job, refs, archive), (process, group), nth, take(&mut creations[nth]));

    // A location is open only from its first call to its last, since a process may go through thousands of threads.
    let mut open = FxHashMap::default();
    stream::for_each(job.source, process, |place, item| {
        let nth = group.threads.partition_point(|&earlier| earlier < place);
        let location = match open.entry(nth) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(begin(nth)?),
        };
        match item {
            Item::Call(call) => {
                let region = refs.call_region(call.id);
                location.at(call.enter)?.enter(call.enter, region)?;
                for action in replay.interpret(job.source.calls.get(call.id), call) {
                    records.write(location, call, action)?;
                }
                leave(location, call, region)?;
                written.count(region, 1, call.leave.saturating_sub(call.enter));
                written.escaped_calls += u64::from(call.end == End::Escaped);
            }
            Item::Polls(polls) => {
                let region = refs.poll_region(polls.functions);
                let attributes = [(Attribute::Polls, polls.count.into()), (Attribute::PollTime, polls.busy)];
                span(location, region, (polls.first, polls.last), &attributes)?;
                written.count(region, polls.count.into(), polls.busy);
            }
            Item::Gap(gap) => {
                replay.lose_track(gap.since);
                span(
                    location,
                    refs.region(LOST_REGION),
                    (gap.since, gap.until),
                    &[(Attribute::LostEvents, gap.events)],
                )?;
                written.locations[nth].lost = written.locations[nth].lost.saturating_add(gap.events);
            }
            Item::Done => {
                let totals = &mut written.locations[nth];
                (totals.events, totals.ended) =
                    open.remove(&nth).map_or(Ok((0, 0)), |location| location.end(tree.stopped))?;
            }
        }
        Ok(())
    })?;
    for (nth, totals) in written.locations.iter_mut().enumerate().filter(|(_, totals)| totals.events == 0) {
        (totals.events, totals.ended) = begin(nth)?.end(tree.stopped)?;
    }
    Ok(Written { dropped: records.dropped, ..written })
}

fn leave(location: &mut Location<'_>, call: &Call, region: RegionRef) -> rtrace_otf2::Result {
    let events = location.at(call.leave)?;
    if !matches!(call.end, End::Returned(_)) {
        events.attribute(Attribute::EndUnseen.into(), 1)?;
    }
    events.leave(call.leave, region)
}

fn span(
    location: &mut Location<'_>,
    region: RegionRef,
    (start, end): (u64, u64),
    attributes: &[(Attribute, u64)],
) -> rtrace_otf2::Result {
    let events = location.at(start)?;
    attributes.iter().try_for_each(|&(attribute, value)| events.attribute(attribute.into(), value))?;
    events.enter(start, region)?;
    location.at(end)?.leave(end, region)
}
