//! Events that were lost to a full ring. An artificial region covers each gap.

use crate::{
    call::Moment,
    job::Job,
    output::{Attribute, ProcessContext, Region, Registry, Timeline, Timelines},
    source::{Source, SurveyContext},
};
use anyhow::Result;
use rtrace_otf2::{Paradigm, RegionRef, RegionRole};
use rtrace_probes::layout::Lost;
use rtrace_spool::Event;

pub struct Losses {
    /// `None` if nothing was lost.
    region: Option<RegionRef>,
}

impl Source for Losses {
    /// Whether the process has a gap.
    type Survey = bool;
    type State<'a> = ();

    #[inline(always)]
    fn survey(has_gap: &mut bool, context: &mut SurveyContext<'_>, event: &Event<'_>, _: u64) {
        if let Event::Lost(_) = event {
            *has_gap = true;
            context.show_thread();
        }
    }

    fn define(_: &Job<'_>, has_gaps: Vec<bool>, registry: &mut Registry) -> Self {
        let region = Region::new("EVENTS LOST", Paradigm::TRACER, RegionRole::ARTIFICIAL);
        Self { region: has_gaps.contains(&true).then(|| registry.add_region(region)) }
    }

    fn begin_process(&self, _: ProcessContext<'_>) {}

    #[inline(always)]
    fn write<'a>(
        &'a self,
        _: &mut (),
        timeline: &mut Timeline<'a>,
        _: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        match (event, self.region) {
            (Event::Lost(lost), Some(region)) => write_gap(timeline, region, lost, moment.time),
            _ => Ok(()),
        }
    }
}

/// The ends of the open regions may be among the lost events, so all of them are closed first.
#[cold]
fn write_gap(timeline: &mut Timeline<'_>, region: RegionRef, lost: &Lost, until: u64) -> Result<()> {
    timeline.cut_off(lost.since)?;
    timeline.lost = Some(timeline.lost.unwrap_or(0).saturating_add(lost.events));
    let since = timeline.later(lost.since).time;
    timeline.location.span(region, (since, until.max(since)), &[(Attribute::LostEvents, lost.events)])
}
