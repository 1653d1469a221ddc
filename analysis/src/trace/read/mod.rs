//! Reads an OTF2 archive into a [`Trace`]. Locations are read in parallel.

mod anchor;
mod definitions;
mod events;
mod polls;
mod stacks;

use super::{
    definitions::Definitions,
    model::Trace,
    paths::Paths,
    timeline::{Detail, Timeline},
};
use anyhow::Result;
use rayon::prelude::*;
use rtrace_otf2::read::Reader;
use std::path::Path;

pub fn read(archive: &Path, detail: Detail) -> Result<Trace> {
    let anchor = anchor::find(archive)?;
    let reader = Reader::open(&anchor)?;
    let definitions = definitions::read(&reader)?;
    let creator = reader.creator().unwrap_or_default();
    tracing::info!(anchor = %anchor.display(), creator, locations = definitions.locations.len(), "reading the archive");
    let is_by_rtrace = creator.starts_with("rtrace ");
    let busy = definitions.locations.iter().filter(|location| location.events > 0);
    reader.check_files(busy.map(|location| location.id), is_by_rtrace)?;
    reader.select(definitions.locations.iter().map(|location| location.id))?;
    let all = definitions.locations.par_iter().map(|location| events::read(&reader, &definitions, location, detail));
    let (mut timelines, trees): (Vec<_>, Vec<_>) = all.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    if is_by_rtrace {
        check_times(&reader, &definitions, &timelines)?;
    }
    let mut paths = Paths::default();
    let numbers: Vec<_> = trees.iter().map(|tree| paths.merge(tree)).collect();
    timelines.par_iter_mut().zip(numbers).for_each(|(timeline, numbers)| timeline.renumber(&numbers));
    let spans = || timelines.iter().filter_map(|timeline| timeline.span);
    let start = spans().map(|span| span.0).min().unwrap_or(0);
    let end = spans().map(|span| span.1).max().unwrap_or(0);
    let [overhead, stalls, clock_uncertainty, unrecorded] =
        [c"RTRACE::OVERHEAD", c"RTRACE::STALLS", c"RTRACE::CLOCK_UNCERTAINTY", c"RTRACE::CALLS_WITHOUT_RECORDS"]
            .map(|name| reader.property(name)?.parse().ok());
    let expired = reader.property(c"RTRACE::EXPIRED").and_then(|seconds| seconds.parse().ok());
    reader.close();
    Ok(Trace {
        anchor,
        creator,
        definitions,
        timelines,
        paths,
        start,
        end,
        overhead,
        stalls: stalls.unwrap_or(0.0),
        clock_uncertainty,
        expired,
        calls_without_records: unrecorded.unwrap_or(0.0) as u64,
    })
}

/// Detects damaged timestamps and clock offsets. OTF2 has no checksums, but rtrace records the span of the run, and
/// most damage moves an event outside that span.
fn check_times(reader: &Reader, definitions: &Definitions, timelines: &[Timeline]) -> Result<()> {
    // In nanoseconds. Some slack is needed because rtrace records the threads of an already running process one after
    // another.
    const TOLERANCE: i64 = 100_000_000;
    let length = (definitions.ticks as f64 * definitions.nanoseconds_per_tick) as i64;
    let is_outside = |(start, end): (i64, i64)| start < -TOLERANCE || end > length.saturating_add(TOLERANCE);
    let outside =
        definitions.locations.iter().zip(timelines).find(|(_, timeline)| timeline.span.is_some_and(is_outside));
    outside.map_or(Ok(()), |(location, _)| Err(reader.wrong_times(location.id).into()))
}
