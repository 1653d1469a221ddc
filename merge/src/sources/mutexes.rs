//! `--locks`: the waits for contended mutexes.
//!
//! The probes see threads sleep on an address, and wake a single sleeper. Only a mutex has both.

use crate::{
    call::Moment,
    job::Job,
    output::{LockAttributes, ProcessContext, Region, Registry, Releases, Timeline, Timelines},
    source::{Source, SurveyContext},
};
use anyhow::Result;
use rtrace_otf2::{Paradigm, RegionRef, RegionRole};
use rtrace_probes::layout::{Mutex, MutexStep};
use rtrace_spool::Event;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Mutexes {
    /// For each process, the addresses that its threads have slept on.
    awaited: Vec<FxHashSet<u64>>,
    /// `None` if there are none.
    refs: Option<(RegionRef, LockAttributes)>,
}

impl Source for Mutexes {
    type Survey = FxHashSet<u64>;
    type State<'a> = FxHashMap<u64, Releases>;

    #[inline(always)]
    fn survey(awaited: &mut Self::Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, _: u64) {
        if let Event::Mutex { step: MutexStep::WAITED, mutex } = event {
            awaited.extend((!context.is_in_call).then_some(mutex.address));
        }
    }

    fn define(_: &Job<'_>, awaited: Vec<Self::Survey>, registry: &mut Registry) -> Self {
        let region = Region::new("wait for mutex", Paradigm::PTHREAD, RegionRole::WRAPPER);
        let has_waits = awaited.iter().any(|own| !own.is_empty());
        Self { awaited, refs: has_waits.then(|| (registry.add_region(region), LockAttributes::define(registry))) }
    }

    fn begin_process(&self, context: ProcessContext<'_>) -> Self::State<'_> {
        self.awaited[context.process.index.0].iter().map(|&address| (address, Releases::default())).collect()
    }

    #[inline(always)]
    fn write<'a>(
        &'a self,
        locks: &mut Self::State<'a>,
        timeline: &mut Timeline<'a>,
        _: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        let &Event::Mutex { step, mutex } = event else { return Ok(()) };
        match (locks.get_mut(&mutex.address), step) {
            (Some(releases), MutexStep::RELEASED) => releases.add(moment.time, timeline.location.nth),
            // MPI's own locks are part of its calls.
            (Some(releases), _) if !timeline.is_in_call => self.write_wait(releases, timeline, mutex, moment.time)?,
            _ => {}
        }
        Ok(())
    }
}

impl Mutexes {
    fn write_wait(&self, releases: &Releases, timeline: &mut Timeline<'_>, mutex: Mutex, end: u64) -> Result<()> {
        let holder = releases.holder_since(end.saturating_sub(mutex.elapsed));
        let Some((region, attributes)) = self.refs.filter(|_| holder.is_some()) else { return Ok(()) };
        let start = timeline.start_of_call(end, mutex.elapsed)?;
        let end = end.max(start);
        timeline.location.at(start)?.enter(start, region)?;
        timeline.counts.add(region, 1, end - start);
        let events = timeline.location.at(end)?;
        attributes.add(events, mutex.address, holder)?;
        Ok(events.leave(end, region)?)
    }
}
