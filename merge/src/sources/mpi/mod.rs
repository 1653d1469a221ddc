//! MPI calls: their regions, the records of messages, collectives, one-sided and file operations, and the definitions
//! of communicators. What the other side of each operation is has been worked out in `crate::mpi`.

mod calls;
mod definitions;
mod kinds;
mod outcome;
mod records;
mod refs;
mod sites;
mod warnings;

use crate::{
    call::{Call, Moment},
    job::Job,
    mpi::replay::Visibility,
    output::{Counts, DefinitionWriter, ProcessContext, Registry, Timeline, Timelines},
    source::{Source, SurveyContext},
    summary::{Dropped, Summary},
};
use anyhow::Result;
use calls::Calls;
use outcome::StuckCalls;
use parking_lot::Mutex;
use refs::Refs;
use rtrace_otf2::Archive;
use rtrace_parallel::World;
use rtrace_spool::{Event, Metadata};
use serde::{Deserialize, Serialize};

pub struct Mpi {
    refs: Refs,
    totals: Mutex<Totals>,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    dropped: Dropped,
    escaped_calls: u64,
    stuck: StuckCalls,
}

impl Source for Mpi {
    type Survey = ();
    type State<'a> = Calls<'a>;

    #[inline(always)]
    fn survey(_: &mut (), context: &mut SurveyContext<'_>, event: &Event<'_>, _: u64) {
        if let Event::Polls(_) = event {
            context.show_thread();
        }
    }

    fn define(job: &Job<'_>, _: Vec<()>, registry: &mut Registry) -> Self {
        Self { refs: Refs::assign(job, registry), totals: Mutex::default() }
    }

    fn begin_process<'a>(&'a self, context: ProcessContext<'a>) -> Calls<'a> {
        Calls::new(context, &self.refs)
    }

    fn begin_thread<'a>(&'a self, calls: &mut Calls<'a>, timeline: &mut Timeline<'a>) -> Result<()> {
        calls.enter_blocked(timeline)
    }

    #[inline(always)]
    fn enter_call<'a>(&'a self, calls: &mut Calls<'a>, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        calls.enter(timeline, call)
    }

    #[inline(always)]
    fn leave_call<'a>(&'a self, calls: &mut Calls<'a>, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        calls.leave(timeline, call)
    }

    #[inline(always)]
    fn write<'a>(
        &'a self,
        calls: &mut Calls<'a>,
        timeline: &mut Timeline<'a>,
        _: &mut Timelines<'a>,
        event: &Event<'_>,
        _: Moment<'_>,
    ) -> Result<()> {
        match event {
            Event::Polls(polls) => calls.polls(timeline, polls)?,
            Event::Lost(lost) => calls.replay.stop_tracking(lost.since),
            _ => {}
        }
        Ok(())
    }

    fn end_thread<'a>(&'a self, calls: &mut Calls<'a>, timeline: &Timeline<'a>) {
        if let Some(site) = calls.stuck_site(timeline) {
            self.totals.lock().stuck.insert(timeline.context.group.location(timeline.location.nth), site);
        }
    }

    fn end_process<'a>(&'a self, calls: Calls<'a>, counts: &mut Counts) {
        calls.sites.add_to(counts);
        let mut totals = self.totals.lock();
        totals.dropped += calls.records.dropped;
        totals.escaped_calls += calls.escaped;
    }

    fn gather(&mut self, world: &World) -> Result<()> {
        let totals = self.totals.get_mut();
        for Totals { dropped, escaped_calls, stuck } in world.gather([std::mem::take(totals)])? {
            totals.dropped += dropped;
            totals.escaped_calls += escaped_calls;
            totals.stuck.extend(stuck);
        }
        Ok(())
    }

    fn report(&self, job: &Job<'_>, summary: &mut Summary) {
        let totals = self.totals.lock();
        (summary.dropped, summary.escaped_calls) = (totals.dropped, totals.escaped_calls);
        (summary.stuck, summary.deaths) = (outcome::stuck(job, &totals.stuck), outcome::deaths(job));
        summary.warnings.extend(warnings::all(job));
    }

    fn set_properties(&self, job: &Job<'_>, summary: &Summary, archive: &mut Archive) -> Result<()> {
        let (tree, surveys) = (&job.input.tree, job.surveys);
        let dropped = summary.dropped.messages + summary.dropped.ambiguous + summary.dropped.collectives;
        let is_complete = dropped == 0
            && summary.losses.is_empty()
            && tree.is_whole()
            && !tree.is_attached()
            && !surveys.iter().any(|survey| survey.has_hidden_calls || survey.since > 0)
            && surveys
                .iter()
                .all(|survey| survey.objects.init.is_none_or(|init| init.visibility == Visibility::Objects))
            && !job.input.metadata().any(|entry| *entry == Metadata::MissingCalls)
            && warnings::unknown_calls(job).is_empty()
            && job.locations.groups.iter().all(|group| group.process.is_some());
        archive.set_property(c"OTF2::MPI_COMMUNICATION_COMPLETE", is_complete)?;
        if dropped > 0 {
            archive.set_number(c"RTRACE::CALLS_WITHOUT_RECORDS", dropped as f64)?;
        }
        Ok(())
    }

    fn write_definitions(&self, job: &Job<'_>, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        definitions::communicators(job, &self.refs, writer)?;
        Ok(definitions::windows_and_files(&self.refs, writer)?)
    }
}
