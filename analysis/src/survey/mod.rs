//! The first pass over an archive. It sums up each location on its own, and plans the second pass, the replay.

mod files;
mod locks;
mod options;
mod plan;
mod progress;
mod samples;
mod summarise;

pub use options::{Limits, Options};
pub use plan::{Members, Plan};
pub use progress::Progress;

use crate::{
    events::Reader,
    trace::{self, ALWAYS, Operation, Paths, Summary, Trace, What},
    units::{duration, seconds},
};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use rtrace_otf2::read::{EventFile, Files};
use std::{
    ops::{ControlFlow, Range},
    path::Path,
};
use summarise::Summariser;

/// An archive after its first pass. The report, the exports and the viewer's index are made from it.
pub struct Survey<'a> {
    pub(crate) options: Options<'a>,
    pub(crate) trace: Trace,
    pub(crate) files: Files,
    pub(crate) plan: Plan,
    /// The process of the world that reads each traced process.
    pub(crate) owners: Vec<usize>,
    /// The traced processes that this one reads, and their locations.
    pub(crate) processes: Range<u32>,
    pub(crate) sources: Vec<Source>,
}

pub struct Source {
    pub location: u32,
    pub file: EventFile,
    /// The operations whose ends lie too far ahead for the replay to look for them, in the order of posting.
    pub long_operations: Vec<Operation<What>>,
}

impl<'a> Survey<'a> {
    /// `archive` is an anchor file, or a folder that contains one.
    pub fn of(archive: &Path, options: Options<'a>) -> Result<Self> {
        let world = options.world;
        let (mut trace, files) = world.agree(trace::open(archive, &options.selection))?;
        let definitions = &trace.definitions;
        let events = |locations: Range<u32>| locations.map(|at| definitions.locations[at as usize].events >> 1).sum();
        let owners = world.divide(definitions.processes.iter().map(|process| events(process.locations.clone())));
        let [first, end] = [0, 1].map(|more| owners.partition_point(|&owner| owner < world.rank() + more) as u32);
        let mut sources = world.agree(open_sources(&trace, &files, first..end))?;
        if trace.selection.from_seconds.or(trace.selection.to_seconds).is_some() {
            let firsts = world.agree(sources.par_iter().map(|source| first_time(&trace, source)).collect())?;
            let origin = world.share::<Option<i64>>(firsts)?.into_iter().flatten().min().unwrap_or(0);
            let time = |seconds: f64| origin.saturating_add((seconds * 1e9).round() as i64).clamp(ALWAYS.0, ALWAYS.1);
            trace.filter.time = (
                trace.selection.from_seconds.map_or(ALWAYS.0, time),
                trace.selection.to_seconds.map_or(ALWAYS.1, time),
            );
        }

        let own = world.agree(summarise_all(&trace, &files, &options, &mut sources))?;
        let others = world.gather(own.iter().filter(|_| !world.is_root()).cloned())?;
        let spans: Vec<_> = own.iter().chain(&others).filter_map(|summarised| summarised.whole_span).collect();
        trace.paths = world.broadcast(|| {
            let mut all = Paths::default();
            own.iter().chain(&others).for_each(|summarised| _ = all.merge(&summarised.paths));
            all
        })?;
        for (nth, Summarised { location, mut summary, paths, .. }) in own.into_iter().chain(others).enumerate() {
            let numbers = trace.paths.merge(&paths);
            summary.renumber(&numbers);
            trace.summaries[location as usize] = summary;
            let operations = sources.get_mut(nth).into_iter().flat_map(|source| &mut source.long_operations);
            operations.flat_map(|it| [&mut it.posted, &mut it.completed]).for_each(|call| call.renumber(&numbers));
        }
        let whole = world.broadcast(|| spans.into_iter().reduce(|all, span| (all.0.min(span.0), all.1.max(span.1))))?;
        let (origin, last) = whole.unwrap_or_default();
        let length = duration(seconds(last - origin));
        ensure!(trace.filter.time.0 <= last, "--from lies after the end of the run, which takes {length}");
        (trace.origin, trace.start, trace.end) =
            (origin, origin.max(trace.filter.time.0), last.min(trace.filter.time.1));
        let plan = world.broadcast(|| Plan::new(&trace, &options.limits))?;
        trace.summaries.iter_mut().for_each(|summary| summary.marks = vec![]);
        tracing::info!(paths = trace.paths.count(), windows = plan.window_ends.len(), "surveyed the archive");
        Ok(Self { options, trace, files, plan, owners, processes: first..end, sources })
    }

    /// The number of events in the selected time.
    pub fn events(&self) -> u64 {
        self.trace.summaries.iter().map(|summary| summary.events).sum()
    }

    /// The process of the world that reads a location.
    pub(crate) fn owner(&self, location: u32) -> usize {
        self.owners[self.trace.process(location) as usize]
    }
}

fn is_by_rtrace(trace: &Trace) -> bool {
    trace.creator.starts_with("rtrace ")
}

fn open_sources(trace: &Trace, files: &Files, processes: Range<u32>) -> Result<Vec<Source>> {
    let locations = &trace.definitions.locations;
    // Other tracers may write no local definitions, but then for no location.
    let needs_definitions = is_by_rtrace(trace)
        || locations.iter().any(|location| location.events > 0 && files.has_local_definitions(location.id));
    let own = locations.par_iter().enumerate().filter(|(_, location)| processes.contains(&location.process));
    let sources = own.map(|(at, location)| {
        let file = files.open(location.id, location.events, needs_definitions)?;
        Ok(Source { location: at as u32, file, long_operations: vec![] })
    });
    // Collecting all outcomes makes the error that of the first location.
    sources.collect::<Vec<_>>().into_iter().collect()
}

fn first_time(trace: &Trace, source: &Source) -> Result<Option<i64>> {
    let mut first = None;
    source.file.read(&mut Default::default(), |ticks, _, _| {
        first = Some(trace.definitions.nanoseconds(ticks));
        ControlFlow::Break(())
    })?;
    Ok(first)
}

/// Its call paths are numbered by `paths`.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Summarised {
    location: u32,
    summary: Summary,
    paths: Paths,
    whole_span: Option<trace::Span>,
}

fn summarise_all(
    trace: &Trace,
    files: &Files,
    options: &Options<'_>,
    sources: &mut [Source],
) -> Result<Vec<Summarised>> {
    let definitions = &trace.definitions;
    let total: f64 = sources.iter().map(|source| definitions.locations[source.location as usize].events as f64).sum();
    let (progress, limits) = (options.progress, options.limits);
    let advance = |events: u64| progress.advance(events as f64 / total.max(1.0));
    let (mark_events, most_samples) = (plan::events_per_mark(definitions, &limits), samples::most_kept(definitions));
    let summarise = |source: &mut Source| {
        let (location, mut reader) = (source.location, Reader::new(definitions, source.location, &source.file));
        let mut summariser = Summariser::new(trace, location, &limits, mark_events, most_samples, &advance);
        reader.read(&mut summariser)?;
        let whole_span = reader.span();
        if is_by_rtrace(trace) && whole_span.is_some_and(|span| lies_outside_run(trace, span)) {
            return Err(files.wrong_times(definitions.locations[location as usize].id).into());
        }
        let (summary, paths, long_operations) = summariser.finish(whole_span);
        source.long_operations = long_operations;
        Ok(Summarised { location, summary, paths, whole_span })
    };
    sources.par_iter_mut().with_max_len(1).map(summarise).collect::<Vec<_>>().into_iter().collect()
}

/// Detects damaged timestamps and clock offsets. OTF2 has no checksums, but rtrace records the span of the run, and
/// most damage moves an event outside that span.
fn lies_outside_run(Trace { definitions, .. }: &Trace, (start, end): trace::Span) -> bool {
    // In nanoseconds. Some slack is needed because rtrace records the threads of an already running process one after
    // another.
    const TOLERANCE: i64 = 100_000_000;
    let length = (definitions.ticks as f64 * definitions.nanoseconds_per_tick) as i64;
    start < -TOLERANCE || end > length.saturating_add(TOLERANCE)
}
