//! One thread's stack of open regions, which all sources share so that Enters and Leaves always nest.

use super::{
    attributes::Attribute,
    context::ProcessContext,
    location::Location,
    totals::Counts,
    visit::{Class, Visit},
};
use crate::call::Moment;
use anyhow::Result;
use rtrace_otf2::{AttributeRef, Events, MetricRef, ParameterRef, RegionRef, Type};
use rtrace_probes::{
    layout::{Frame, Step},
    nesting::{Ending, Nesting},
};
use std::rc::Rc;
use zerocopy::{FromBytes, IntoBytes};

/// Lets a source act on the end of its visits at once, whichever source's event brought that about.
pub trait Observer {
    /// A visit of an observed class has ended, and its Leave is about to be written.
    fn ended(&self, timeline: &mut Timeline<'_>, visit: &Visit, ending: Ending, time: u64) -> Result<()>;

    /// That visit was the outermost of those that ended together, and all their Leaves are written.
    fn ended_last(&self, timeline: &mut Timeline<'_>, visit: &Visit, ending: Ending, moment: Moment<'_>) -> Result<()>;
}

/// What one source adds to a region that another source opens for the same event.
#[derive(Default)]
pub struct Details {
    pub attributes: Vec<(AttributeRef, u64)>,
    pub parameters: Vec<(ParameterRef, u64)>,
}

impl Details {
    #[inline]
    pub fn clear(&mut self) {
        self.attributes.clear();
        self.parameters.clear();
    }
}

pub struct Timeline<'a> {
    pub context: ProcessContext<'a>,
    pub location: Location<'a>,
    /// After closing visits directly in here, call `write_closed`.
    pub nesting: Nesting<Visit>,
    pub counts: Counts,
    /// The metric to write before each Enter and Leave, with each member's word in the event's `Metrics`.
    pub synchronous_metric: Option<(MetricRef, &'a [usize])>,
    pub observers: Vec<Rc<dyn Observer>>,
    /// For the next `begin_detailed_region`.
    pub details: Details,
    /// For the Leave that follows `Observer::ended`.
    pub leave_attributes: Vec<(AttributeRef, u64)>,
    /// The number of events that were lost, if there was a gap. After a gap, an end may have no begin.
    pub lost: Option<u64>,
    /// The current event lies inside an MPI call.
    pub is_in_call: bool,
    /// What `Host::since` returns.
    pub since: u64,
}

impl<'a> Timeline<'a> {
    pub fn new(context: ProcessContext<'a>, location: Location<'a>) -> Self {
        let (nesting, counts, synchronous_metric, observers, details, leave_attributes, lost, is_in_call) =
            Default::default();
        let since = context.host.since();
        Self {
            context,
            location,
            nesting,
            counts,
            synchronous_metric,
            observers,
            details,
            leave_attributes,
            lost,
            is_in_call,
            since,
        }
    }

    #[inline]
    pub fn innermost_is(&self, class: &'static Class) -> bool {
        self.nesting.innermost().is_some_and(|visit| visit.is(class))
    }

    /// Writes the moment's metrics, and returns the writer for the Enter or Leave that they belong to.
    #[inline(always)]
    pub fn edge(&mut self, Moment { time, metrics }: Moment<'_>) -> Result<&mut Events<'a>> {
        let events = self.location.at(time)?;
        if let (Some(metrics), Some((metric, slots))) = (metrics, self.synchronous_metric) {
            let value = |slot: usize| u64::read_from_prefix(metrics.as_bytes().get(slot.checked_mul(8)?..)?).ok();
            let values = slots.iter().map(|&slot| value(slot).map_or(0, |(value, _)| value));
            events.metric(time, metric, Type::UINT64, values)?;
        }
        Ok(events)
    }

    /// Closes the visits that a step on the machine's stack shows to be over.
    #[inline]
    pub fn step(&mut self, step: Step::Type, frame: &Frame, moment: Moment<'_>) -> Result<()> {
        self.close_expired(moment.time)?;
        self.nesting.step(step, frame);
        self.write_closed(moment)
    }

    /// Opens a visit that has a frame on the machine's stack. `step` must have been called with `Step::ENTERED`.
    #[inline]
    pub fn enter_frame(&mut self, visit: Visit, frame: &Frame, moment: Moment<'_>) -> Result<()> {
        let visit = self.enter(visit, moment)?;
        self.nesting.enter(frame, visit);
        Ok(())
    }

    /// Opens a visit that has no frame of its own, inside the innermost one.
    pub fn begin_region(&mut self, visit: Visit, moment: Moment<'_>) -> Result<()> {
        let visit = self.enter(visit, moment)?;
        self.nesting.begin_region(visit);
        Ok(())
    }

    /// Like `begin_region`, and adds `details` to the Enter if the visit has a region.
    pub fn begin_detailed_region(&mut self, visit: Visit, moment: Moment<'_>) -> Result<()> {
        let visit = self.enter_with_details(visit, moment)?;
        self.nesting.begin_region(visit);
        Ok(())
    }

    /// The same for `enter_frame`.
    pub fn enter_detailed_frame(&mut self, visit: Visit, frame: &Frame, moment: Moment<'_>) -> Result<()> {
        let visit = self.enter_with_details(visit, moment)?;
        self.nesting.enter(frame, visit);
        Ok(())
    }

    #[inline]
    fn enter_with_details(&mut self, visit: Visit, moment: Moment<'_>) -> Result<Visit> {
        if visit.region.is_none() || self.details.attributes.is_empty() && self.details.parameters.is_empty() {
            self.details.clear();
            return self.enter(visit, moment);
        }
        let mut details = std::mem::take(&mut self.details);
        let events = self.edge(moment)?;
        details.attributes.iter().try_for_each(|&(attribute, value)| events.attribute(attribute, value))?;
        // `edge` has written the metrics.
        let visit = self.enter(visit, Moment { metrics: None, ..moment })?;
        let events = self.location.at(moment.time)?;
        details
            .parameters
            .iter()
            .try_for_each(|&(parameter, value)| events.number_parameter(moment.time, parameter, value))?;
        details.clear();
        self.details = details;
        Ok(visit)
    }

    /// Writes the Enter, unless the visit lies beyond `--max-depth`.
    #[inline]
    fn enter(&mut self, visit: Visit, moment: Moment<'_>) -> Result<Visit> {
        let counts = visit.class.counts_for_depth && visit.region.is_some();
        let depth = self.nesting.innermost().map_or(0, |outer| outer.depth).saturating_add(counts.into());
        let region = visit.region.filter(|_| !counts || depth <= self.context.host.functions.max_depth);
        if let Some(region) = region {
            let (is_cut, events) = (moment.time < self.since, self.edge(moment)?);
            if is_cut {
                events.attribute(Attribute::BeginUnseen.into(), 1)?;
            }
            events.enter(moment.time, region)?;
            let total = self.counts.regions.entry(region).or_default();
            (total.calls, total.open) = (total.calls + 1, total.open + 1);
        }
        Ok(Visit { region, entered: moment.time, depth, ..visit })
    }

    /// When a system call began that has taken `elapsed` until `end`. A signal handler may have had events since.
    pub fn start_of_call(&mut self, end: u64, elapsed: u64) -> Result<u64> {
        let start = end.saturating_sub(elapsed);
        self.close_expired(start)?;
        Ok(start.max(self.location.latest))
    }

    /// A moment at `time`, or at the location's latest event if that is later. It is for an end that has no event of
    /// its own on this thread.
    pub fn later(&self, time: u64) -> Moment<'static> {
        Moment { time: time.max(self.location.latest), metrics: None }
    }

    /// Closes all visits, whose ends will not be seen.
    pub fn cut_off(&mut self, time: u64) -> Result<()> {
        self.close_expired(time)?;
        self.nesting.cut_off();
        self.write_closed(self.later(time))
    }

    /// Closes the innermost visits that have expired before `time`.
    #[inline]
    pub fn close_expired(&mut self, time: u64) -> Result<()> {
        while let Some(&Visit { expires, .. }) = self.nesting.innermost().filter(|visit| visit.expires < time) {
            self.nesting.close_innermost(Ending::CutOff);
            self.write_closed(self.later(expires))?;
        }
        Ok(())
    }

    /// Writes the Leaves of the visits that `nesting` has closed.
    #[inline]
    pub fn write_closed(&mut self, moment: Moment<'_>) -> Result<()> {
        let mut observed = None;
        while let Some((visit, ending)) = self.nesting.next_closed() {
            observed = None;
            if visit.class.is_observed {
                self.notify(&visit, ending, moment.time)?;
                observed = Some((visit, ending));
            }
            visit.region.map_or(Ok(()), |region| self.leave(&visit, region, ending, moment))?;
        }
        observed.map_or(Ok(()), |(visit, ending)| self.notify_last(&visit, ending, moment))
    }

    #[inline(never)]
    fn notify(&mut self, visit: &Visit, ending: Ending, time: u64) -> Result<()> {
        (0..self.observers.len()).try_for_each(|at| Rc::clone(&self.observers[at]).ended(self, visit, ending, time))
    }

    #[inline(never)]
    fn notify_last(&mut self, visit: &Visit, ending: Ending, moment: Moment<'_>) -> Result<()> {
        (0..self.observers.len())
            .try_for_each(|at| Rc::clone(&self.observers[at]).ended_last(self, visit, ending, moment))
    }

    fn leave(&mut self, visit: &Visit, region: RegionRef, ending: Ending, moment: Moment<'_>) -> Result<()> {
        let attribute = match ending {
            Ending::Seen => None,
            Ending::Overlapped if visit.class.may_overlap => None,
            Ending::Unwound => Some(Attribute::Unwound),
            Ending::CutOff | Ending::Inferred | Ending::Overlapped => Some(Attribute::EndUnseen),
        };
        self.counts.inferred_ends += u64::from(ending == Ending::Inferred);
        self.counts.misnested += u64::from(ending == Ending::Overlapped && attribute.is_some());
        let total = self.counts.regions.entry(region).or_default();
        total.open -= 1;
        total.time += if total.open == 0 { moment.time.saturating_sub(visit.entered.max(self.since)) } else { 0 };
        if !self.leave_attributes.is_empty() {
            return self.leave_with_attributes(region, moment);
        }
        let events = self.edge(moment)?;
        attribute.map_or(Ok(()), |attribute| events.attribute(attribute.into(), 1))?;
        Ok(events.leave(moment.time, region)?)
    }

    #[cold]
    fn leave_with_attributes(&mut self, region: RegionRef, moment: Moment<'_>) -> Result<()> {
        let (attributes, events) = (std::mem::take(&mut self.leave_attributes), self.edge(moment)?);
        attributes.into_iter().try_for_each(|(attribute, value)| events.attribute(attribute, value))?;
        Ok(events.leave(moment.time, region)?)
    }
}
