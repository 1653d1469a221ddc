//! An archive's definitions and its locations' summaries, and lookups in them.

use super::{
    definitions::{Definitions, Region, RegionKind},
    paths::Paths,
    role::Role,
    selection::{Filter, Selection},
    span::Span,
    summary::Summary,
};
use std::path::PathBuf;

pub struct Trace {
    pub anchor: PathBuf,
    pub creator: String,
    pub definitions: Definitions,
    pub selection: Selection,
    pub filter: Filter,
    /// In the order of `definitions.locations`. Only the root of a world has those of other processes.
    pub summaries: Vec<Summary>,
    pub paths: Paths,
    /// The time of the archive's first event.
    pub origin: i64,
    /// The first and the last event in the selected time.
    pub start: i64,
    pub end: i64,
    /// rtrace's estimate of its overhead, as a share of the run.
    pub overhead: Option<f64>,
    /// The part of `overhead` in which the job waited for rtrace, mostly while it loaded files.
    pub stalls: f64,
    /// rtrace's estimate of how far the hosts' clocks may disagree, in seconds.
    pub clock_uncertainty: Option<f64>,
    /// The seconds that `--last` has left out at the start.
    pub expired: Option<f64>,
    /// The sends, receives and collectives that appear only as regions, without an MPI record.
    pub calls_without_records: u64,
}

impl Trace {
    #[inline]
    pub fn region(&self, path: u32) -> &Region {
        &self.definitions.regions[self.paths.get(path).region as usize]
    }

    /// `path` may be `NONE`.
    #[inline]
    pub fn role(&self, path: u32) -> Role {
        self.paths.outwards(path).next().map_or(Role::Other, |path| self.region(path).role)
    }

    #[inline]
    pub fn process(&self, location: u32) -> u32 {
        self.definitions.locations[location as usize].process
    }

    pub fn is_stream(&self, location: u32) -> bool {
        self.definitions.locations[location as usize].device.is_some()
    }

    /// The index of a location among those of its process.
    pub fn thread(&self, location: u32) -> u32 {
        location - self.definitions.processes[self.process(location) as usize].locations.start
    }

    #[inline]
    pub fn is_selected(&self, location: u32) -> bool {
        self.filter.has_process(self.process(location))
    }

    /// Each location's index and summary.
    pub fn all(&self) -> impl Iterator<Item = (u32, &Summary)> + Clone {
        (0..).zip(&self.summaries)
    }

    pub fn selected(&self) -> impl Iterator<Item = (u32, &Summary)> + Clone {
        self.all().filter(|&(location, _)| self.is_selected(location))
    }

    pub fn summaries_of(&self, process: u32) -> &[Summary] {
        let locations = &self.definitions.processes[process as usize].locations;
        &self.summaries[locations.start as usize..locations.end as usize]
    }

    /// The region names along a call path, outermost first. A very deep path keeps only its innermost names.
    pub fn names(&self, path: u32) -> Vec<String> {
        const MAX_NAMES: usize = 64;
        let mut names: Vec<_> =
            self.paths.outwards(path).take(MAX_NAMES).map(|path| self.region(path).name.clone()).collect();
        names.reverse();
        names
    }

    /// The outermost MPI call on a call path, which may be `NONE`.
    pub fn mpi_call(&self, path: u32) -> Option<u32> {
        self.paths.outwards(path).filter(|&path| self.region(path).kind == RegionKind::Mpi).last()
    }

    /// Whether the code that runs directly in a call path is known only from samples. `path` may be `NONE`.
    pub fn is_untraced(&self, path: u32) -> bool {
        let mut roles = self.paths.outwards(path).map(|path| self.region(path).role);
        roles.find(|&role| role != Role::Construct).is_none_or(|role| role == Role::Parallel)
    }

    pub fn call_site(&self, path: u32) -> Option<String> {
        self.definitions.strings.get(&self.paths.get(self.paths.outwards(path).next()?).site).cloned()
    }

    /// When a process begins and ends its own work: after `MPI_Init` and before `MPI_Finalize`, if it has those.
    pub fn working_time_of(&self, process: u32) -> Span {
        let summaries = || self.summaries_of(process).iter();
        let init = summaries().find_map(|summary| Some(summary.init?.end));
        let finalize = summaries().find_map(|summary| Some(summary.finalize?.start));
        let (first, last) = summaries().find_map(|summary| summary.span).unwrap_or((self.start, self.end));
        (init.unwrap_or(first).max(self.start), finalize.unwrap_or(last).min(self.end))
    }

    /// From when the last rank has initialised MPI until the last rank begins to finalise it. Any thread may make
    /// either call.
    pub fn working_time(&self) -> Option<Span> {
        let ranks =
            self.all().filter(|&(location, _)| self.definitions.processes[self.process(location) as usize].is_rank);
        let inits = ranks.clone().filter_map(|(_, summary)| Some(summary.init?.end.max(self.start)));
        let ends = ranks.filter_map(|(_, summary)| Some(summary.finalize?.start.min(self.end)));
        inits.max().zip(ends.max()).filter(|(start, end)| start < end)
    }
}
