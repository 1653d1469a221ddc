//! Writes one thread's regions, each inside the one that it was entered from.

use super::{code::CodeRefs, lifetimes::Location, names::Attribute, process::Stage, scripts::Scripted};
use anyhow::Result;
use rtrace_otf2::{Events, RegionRef, Type};
use rtrace_probes::{
    layout::{Frame, Metrics, Step},
    nesting::{Ending, Nesting},
};
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, IntoBytes};

/// An OpenMP team: the location that started it, and when.
pub type Team = (usize, u64);

/// A team that has not ended, as the thread that started it knows it.
pub struct Fork {
    pub since: u64,
    /// What its threads run, once the first has begun.
    pub work: Option<u32>,
    pub members: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum What {
    /// Its Enter and Leave are written by the caller.
    Call,
    /// The MPI call that the thread was in when it was attached.
    Blocked,
    Function(u32),
    Annotated(RegionRef),
    Script(Scripted),
    /// OpenMP: the call that starts a team, the region that each member is in, its work there, and its wait at the end.
    Fork,
    Parallel,
    Work,
    Wait,
    Barrier,
}

#[derive(Clone, Copy)]
pub struct Visit {
    pub what: What,
    /// `None` if it is not written.
    region: Option<RegionRef>,
    entered: u64,
    /// The functions and annotated regions that are open, with this one.
    depth: u32,
}

#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub time: u64,
    pub metrics: Option<&'a Metrics>,
}

#[derive(Clone, Copy, Default)]
pub struct RegionTotal {
    pub calls: u64,
    pub time: u64,
    /// Recursion counts its time once.
    open: u32,
}

#[derive(Default)]
pub struct Counts {
    pub regions: FxHashMap<RegionRef, RegionTotal>,
    pub inferred_ends: u64,
    pub misnested: u64,
}

pub struct Timeline<'a> {
    pub stage: Stage<'a>,
    pub location: Location<'a>,
    pub nesting: Nesting<Visit>,
    pub counts: Counts,
    /// The teams that this thread is in, innermost last, with their work. `None` for one whose start was not seen.
    pub teams: Vec<(Option<Team>, u32)>,
    pub forks: Vec<Fork>,
    /// The starts of those of its forks that have just ended.
    pub joined: Vec<u64>,
    /// Events have been lost, so an end may have no begin.
    pub has_gap: bool,
    /// The end of the call that it was found in has no probe.
    pub has_blind_call: bool,
    /// A sanitizer wraps `pthread_join`, so one join can be seen twice.
    pub last_joined: Option<usize>,
}

impl Counts {
    pub fn add(&mut self, region: RegionRef, calls: u64, time: u64) {
        let total = self.regions.entry(region).or_default();
        (total.calls, total.time) = (total.calls + calls, total.time.saturating_add(time));
    }
}

impl<'a> Timeline<'a> {
    pub fn new(stage: Stage<'a>, location: Location<'a>) -> Self {
        let (nesting, counts, teams, forks, joined, has_gap, has_blind_call, last_joined) = Default::default();
        Self { stage, location, nesting, counts, teams, forks, joined, has_gap, has_blind_call, last_joined }
    }

    /// The writer, for an Enter or a Leave. Its metrics have gone before.
    #[inline(always)]
    pub fn edge(&mut self, Moment { time, metrics }: Moment<'_>) -> Result<&mut Events<'a>> {
        let events = self.location.at(time)?;
        if let Some(metrics) = metrics.filter(|_| !self.stage.host.functions.metrics.is_empty()) {
            let value = |slot: usize| u64::read_from_prefix(metrics.as_bytes().get(slot.checked_mul(8)?..)?).ok();
            let wanted = self.stage.host.functions.metrics.iter();
            let values = wanted.map(|metric| value(metric.slot).map_or(0, |(value, _)| value));
            events.metric(time, CodeRefs::TOTALS, Type::UINT64, values)?;
        }
        Ok(events)
    }

    /// Closes what a step shows to be over.
    #[inline]
    pub fn step(&mut self, step: Step::Type, frame: &Frame, moment: Moment<'_>) -> Result<()> {
        if self.nesting.innermost().is_some() {
            self.close_dropped(moment.time)?;
        }
        self.nesting.step(step, frame);
        self.write_closed(moment)
    }

    /// Writes the Enter, unless the region lies too deep.
    pub fn visit(&mut self, what: What, region: Option<RegionRef>, moment: Moment<'_>) -> Result<Visit> {
        let is_users =
            matches!(what, What::Function(_) | What::Annotated(_) | What::Script(Scripted { is_function: true, .. }))
                && region.is_some();
        let depth = self.nesting.innermost().map_or(0, |outer| outer.depth).saturating_add(is_users.into());
        let region = region.filter(|_| !is_users || depth <= self.stage.host.functions.max_depth);
        if let Some(region) = region {
            self.edge(moment)?.enter(moment.time, region)?;
            let total = self.counts.regions.entry(region).or_default();
            (total.calls, total.open) = (total.calls + 1, total.open + 1);
        }
        Ok(Visit { what, region, entered: moment.time, depth })
    }

    pub fn begin_region(&mut self, what: What, region: Option<RegionRef>, moment: Moment<'_>) -> Result<()> {
        let visit = self.visit(what, region, moment)?;
        self.nesting.begin_region(visit);
        Ok(())
    }

    /// For an end that another thread has brought about, or none at all.
    pub fn later(&self, time: u64) -> Moment<'static> {
        Moment { time: time.max(self.location.latest), metrics: None }
    }

    pub fn cut_off(&mut self, time: u64) -> Result<()> {
        self.close_dropped(time)?;
        self.nesting.cut_off();
        self.write_closed(self.later(time))
    }

    /// Ends the thread's part in its innermost team.
    pub fn leave_team(&mut self, moment: Moment<'_>) -> Result<()> {
        self.nesting.end_region(|visit| visit.what == What::Wait);
        self.nesting.end_region(|visit| visit.what == What::Parallel);
        self.write_closed(moment)
    }

    #[inline]
    pub fn write_closed(&mut self, moment: Moment<'_>) -> Result<()> {
        let mut has_worked = false;
        while let Some((visit, ending)) = self.nesting.next_closed() {
            has_worked = visit.what == What::Work && ending != Ending::CutOff;
            match visit.what {
                What::Parallel => _ = self.teams.pop(),
                What::Fork => self.joined.extend(self.forks.pop().map(|fork| fork.since)),
                _ => {}
            }
            visit.region.map_or(Ok(()), |region| self.leave(visit, region, ending, moment))?;
        }
        match self.teams.last() {
            Some((None, _)) if has_worked => self.leave_team(moment),
            Some(_) if has_worked => self.begin_region(What::Wait, self.stage.refs.code.implicit_barrier, moment),
            _ => Ok(()),
        }
    }

    fn leave(&mut self, visit: Visit, region: RegionRef, ending: Ending, moment: Moment<'_>) -> Result<()> {
        let attribute = match ending {
            Ending::Seen => None,
            // The regions of a team end with the call that started it.
            Ending::Overlapped if matches!(visit.what, What::Parallel | What::Wait) => None,
            Ending::Unwound => Some(Attribute::Unwound),
            Ending::CutOff | Ending::Inferred | Ending::Overlapped => Some(Attribute::EndUnseen),
        };
        self.counts.inferred_ends += u64::from(ending == Ending::Inferred);
        self.counts.misnested += u64::from(ending == Ending::Overlapped && attribute.is_some());
        let total = self.counts.regions.entry(region).or_default();
        total.open -= 1;
        total.time += if total.open == 0 { moment.time.saturating_sub(visit.entered) } else { 0 };
        let events = self.edge(moment)?;
        attribute.map_or(Ok(()), |attribute| events.attribute(attribute.into(), 1))?;
        Ok(events.leave(moment.time, region)?)
    }

    /// A function that was running when the budget took its probes out is not seen to end.
    pub fn close_dropped(&mut self, time: u64) -> Result<()> {
        let dropped = &self.stage.host.functions.dropped;
        while let Some(Visit { what: What::Function(id), .. }) =
            self.nesting.innermost().filter(|_| !dropped.is_empty())
            && let Some(&since) = dropped.get(id).filter(|&&since| since < time)
        {
            self.nesting.close_innermost(Ending::CutOff);
            self.write_closed(self.later(since))?;
        }
        Ok(())
    }
}
