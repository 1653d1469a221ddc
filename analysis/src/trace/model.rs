//! The whole trace, and lookups in it.

use super::{
    definitions::{Definitions, Lifecycle, Region, RegionKind},
    paths::Paths,
    role::Role,
    timeline::{MessageEnd, State, Timeline},
};
use std::path::PathBuf;

/// Identifies a [`State`] in the whole trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visit {
    pub location: u32,
    pub state: u32,
}

/// Identifies a [`MessageEnd`]: a location, and an index into its sends or into its receives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndRef {
    pub location: u32,
    pub nth: u32,
}

pub struct Trace {
    pub anchor: PathBuf,
    pub creator: String,
    pub definitions: Definitions,
    /// In the order of `definitions.locations`.
    pub timelines: Vec<Timeline>,
    pub paths: Paths,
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
    pub fn state(&self, visit: Visit) -> &State {
        &self.timelines[visit.location as usize].states[visit.state as usize]
    }

    #[inline]
    pub fn region(&self, path: u32) -> &Region {
        &self.definitions.regions[self.paths.get(path).region as usize]
    }

    #[inline]
    pub fn process(&self, location: u32) -> u32 {
        self.definitions.locations[location as usize].process
    }

    /// Each location's index and timeline.
    pub fn all(&self) -> impl Iterator<Item = (u32, &Timeline)> + Clone {
        (0..).zip(&self.timelines)
    }

    /// The region names along a call path, outermost first. A very deep path keeps only its innermost names.
    pub fn names(&self, path: u32) -> Vec<String> {
        const MAX_NAMES: usize = 64;
        let mut names: Vec<_> =
            self.paths.outwards(path).take(MAX_NAMES).map(|path| self.region(path).name.clone()).collect();
        names.reverse();
        names
    }

    /// The state in which a location starts MPI: its `MPI_Init`, or else its first session's.
    pub fn init_of(&self, timeline: &Timeline) -> Option<u32> {
        [Lifecycle::Init, Lifecycle::SessionInit].into_iter().find_map(|call| self.visits(timeline, call).next())
    }

    /// The state in which a location ends MPI: its `MPI_Finalize`, or else its last session's.
    pub fn finalize_of(&self, timeline: &Timeline) -> Option<u32> {
        let calls = [Lifecycle::Finalize, Lifecycle::SessionFinalize];
        calls.into_iter().find_map(|call| self.visits(timeline, call).next_back())
    }

    fn visits(&self, timeline: &Timeline, call: Lifecycle) -> impl DoubleEndedIterator<Item = u32> {
        let is_call = move |path| self.region(path).lifecycle == Some(call);
        // Checking the few totals first avoids a scan of all states on most threads.
        let count = if timeline.totals.iter().any(|total| is_call(total.path)) { timeline.states.len() } else { 0 };
        (0..count as u32).filter(move |&state| is_call(timeline.states[state as usize].path))
    }

    /// The indices of a location's states whose region has `role`.
    pub fn states_with(&self, timeline: &Timeline, role: Role) -> impl Iterator<Item = u32> {
        let has_role = move |path| self.region(path).role == role;
        let count = if timeline.totals.iter().any(|total| has_role(total.path)) { timeline.states.len() } else { 0 };
        (0..count as u32).filter(move |&state| has_role(timeline.states[state as usize].path))
    }

    #[inline]
    pub fn role(&self, visit: Visit) -> Role {
        self.region(self.state(visit).path).role
    }

    /// When a process begins and ends its own work: after `MPI_Init` and before `MPI_Finalize`, if it has those.
    pub fn working_time_of(&self, process: u32) -> (i64, i64) {
        let timelines = || self.timelines_of(process);
        let init = timelines().find_map(|timeline| Some(timeline.states[self.init_of(timeline)? as usize].end));
        let finalize =
            timelines().find_map(|timeline| Some(timeline.states[self.finalize_of(timeline)? as usize].start));
        let (first, last) = timelines().find_map(|timeline| timeline.span).unwrap_or((self.start, self.end));
        (init.unwrap_or(first), finalize.unwrap_or(last))
    }

    pub fn timelines_of(&self, process: u32) -> impl Iterator<Item = &Timeline> {
        let locations = self.definitions.processes[process as usize].locations.clone();
        locations.map(|location| &self.timelines[location as usize])
    }

    /// The outermost MPI call on a call path, which may be `NONE`.
    pub fn mpi_call(&self, path: u32) -> Option<u32> {
        self.paths.outwards(path).filter(|&path| self.region(path).kind == RegionKind::Mpi).last()
    }

    pub fn call_site(&self, path: u32) -> Option<String> {
        self.definitions.strings.get(&self.paths.get(self.paths.outwards(path).next()?).site).cloned()
    }

    #[inline]
    pub fn send(&self, end_ref: EndRef) -> &MessageEnd {
        &self.timelines[end_ref.location as usize].sends[end_ref.nth as usize]
    }

    #[inline]
    pub fn receive(&self, end_ref: EndRef) -> &MessageEnd {
        &self.timelines[end_ref.location as usize].receives[end_ref.nth as usize]
    }

    /// The `MessageKind` and `MessageRole` attributes of a send.
    pub fn message_kind(&self, send: EndRef) -> Option<(&str, &str)> {
        let (kind, role) = self.timelines[send.location as usize].kinds.get_index(self.send(send).kind as usize)?;
        let text = |id| self.definitions.strings.get(id).map_or("", String::as_str);
        Some((text(kind), text(role)))
    }

    /// From when the last rank has initialised MPI until the last rank begins to finalise it. Any thread may make
    /// either call.
    pub fn working_time(&self) -> Option<(i64, i64)> {
        let ranks =
            self.all().filter(|&(location, _)| self.definitions.processes[self.process(location) as usize].is_rank);
        let inits =
            ranks.clone().filter_map(|(_, timeline)| Some(timeline.states[self.init_of(timeline)? as usize].end));
        let ends = ranks.filter_map(|(_, timeline)| Some(timeline.states[self.finalize_of(timeline)? as usize].start));
        inits.max().zip(ends.max()).filter(|(start, end)| start < end)
    }
}
