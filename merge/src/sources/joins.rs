//! Calls of `pthread_join`, which become ThreadWait records.

use crate::{
    call::Moment,
    job::Job,
    output::{ProcessContext, Registry, Timeline, Timelines},
    source::Source,
};
use anyhow::Result;
use rtrace_spool::Event;
use rustc_hash::FxHashMap;

/// A `pthread_t` points to the thread's descriptor. That starts at the thread pointer on x86-64, and ends there on AArch64.
const MAX_DESCRIPTOR_BYTES: u64 = 4096;

pub struct Joins;

/// The location that each location has last joined. A sanitizer wraps `pthread_join`, so one join can be seen twice.
type LastJoined = FxHashMap<usize, usize>;

impl Source for Joins {
    type Survey = ();
    type State<'a> = LastJoined;

    fn define(_: &Job<'_>, _: Vec<()>, _: &mut Registry) -> Self {
        Self
    }

    fn begin_process(&self, _: ProcessContext<'_>) -> LastJoined {
        LastJoined::default()
    }

    #[inline(always)]
    fn write<'a>(
        &'a self,
        last: &mut LastJoined,
        timeline: &mut Timeline<'a>,
        _: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        let Event::Join { handle } = *event else { return Ok(()) };
        join(last, timeline, handle, moment.time)
    }
}

/// A handle is reused once its thread has been joined or has ended detached, so it means its latest thread.
fn join(last: &mut LastJoined, timeline: &mut Timeline<'_>, handle: u64, time: u64) -> Result<()> {
    let (all, shown) = (&timeline.context.process.threads, &timeline.context.group.threads);
    let created = &all[..all.partition_point(|thread| thread.created <= time)];
    let place = created
        .iter()
        .rposition(|thread| thread.handle.wrapping_sub(handle) < MAX_DESCRIPTOR_BYTES)
        .filter(|&place| place > 0);
    if let Some(nth) = place.and_then(|place| shown.binary_search(&place).ok())
        && last.insert(timeline.location.nth, nth) != Some(nth)
    {
        let threads = timeline.location.threads;
        timeline.location.at(time)?.thread_wait(time, threads, nth as u64)?;
    }
    Ok(())
}
