//! The interface between the merge and a source of events.

use crate::{
    call::{Call, Moment},
    hosts::Host,
    job::Job,
    output::{Counts, DefinitionWriter, ProcessContext, Registry, Timeline, Timelines},
    overview::Overview,
    summary::Summary,
    tree::Process,
};
use anyhow::Result;
use rtrace_otf2::Archive;
use rtrace_parallel::World;
use rtrace_spool::Event;
use serde::{Serialize, de::DeserializeOwned};

/// Turns one kind of events into definitions, records and warnings. The methods are listed in the order in which the
/// merge calls them, and all but `define` and `begin_process` do nothing by default.
///
/// Every source is offered every event, and ignores those of other sources. Dispatch is static, so a method that runs
/// for each event should be an `#[inline]` test of the event's variant that calls the real work.
#[allow(unused_variables, reason = "the names document the parameters")]
pub trait Source: Sized + Sync + 'static {
    /// What the first pass collects about one process.
    type Survey: Default + Send + Serialize + DeserializeOwned;
    /// The state for writing one process. Processes are written in parallel.
    type State<'a>;

    /// First pass: sees one event other than an MPI call.
    #[inline(always)]
    fn survey(survey: &mut Self::Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, time: u64) {}

    /// First pass: the process has no more events.
    fn end_survey(survey: &mut Self::Survey) {}

    /// Creates the source from all processes' surveys, and registers everything that its records will refer to.
    fn define(job: &Job<'_>, surveys: Vec<Self::Survey>, registry: &mut Registry) -> Self;

    fn begin_process<'a>(&'a self, context: ProcessContext<'a>) -> Self::State<'a>;

    /// A thread's location has been opened. A source whose records are not among the thread's events hands them to
    /// `Location::interleave` here.
    fn begin_thread<'a>(&'a self, state: &mut Self::State<'a>, timeline: &mut Timeline<'a>) -> Result<()> {
        Ok(())
    }

    /// An MPI call begins. The events inside the call follow, and then `leave_call`.
    #[inline(always)]
    fn enter_call<'a>(&'a self, state: &mut Self::State<'a>, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        Ok(())
    }

    #[inline(always)]
    fn leave_call<'a>(&'a self, state: &mut Self::State<'a>, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        Ok(())
    }

    /// Writes one event other than an MPI call. `others` are the process's other threads.
    #[inline(always)]
    fn write<'a>(
        &'a self,
        state: &mut Self::State<'a>,
        timeline: &mut Timeline<'a>,
        others: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        Ok(())
    }

    /// Whether the thread's location must stay open after its last event, since another thread may close its regions.
    fn keeps_open(state: &Self::State<'_>, timeline: &Timeline<'_>) -> bool {
        false
    }

    /// The thread's location is about to be closed. Its remaining regions are still open.
    fn end_thread<'a>(&'a self, state: &mut Self::State<'a>, timeline: &Timeline<'a>) {}

    fn end_process<'a>(&'a self, state: Self::State<'a>, counts: &mut Counts) {}

    /// Brings the totals that the source keeps itself to the root, from all processes that have written events.
    fn gather(&mut self, world: &World) -> Result<()> {
        Ok(())
    }

    /// Adds the source's totals and warnings to the summary, after all processes are written.
    fn report(&self, job: &Job<'_>, summary: &mut Summary) {}

    fn set_properties(&self, job: &Job<'_>, summary: &Summary, archive: &mut Archive) -> Result<()> {
        Ok(())
    }

    /// Writes the definitions of kinds that `Registry` does not keep.
    fn write_definitions(&self, job: &Job<'_>, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        Ok(())
    }
}

/// What a source may read and change in the first pass over a process.
pub struct SurveyContext<'a> {
    pub host: &'a Host,
    pub process: &'a Process,
    /// The current event's thread, as an index into `Process::threads`.
    pub thread: usize,
    /// The current event lies inside an MPI call.
    pub is_in_call: bool,
    pub overview: Overview,
    last_shown: Option<usize>,
}

impl<'a> SurveyContext<'a> {
    pub fn new(host: &'a Host, process: &'a Process) -> Self {
        Self { host, process, thread: 0, is_in_call: false, overview: Overview::default(), last_shown: None }
    }

    /// Gives the current thread a location in the archive.
    #[inline(always)]
    pub fn show_thread(&mut self) {
        if self.last_shown.replace(self.thread) != Some(self.thread) {
            self.overview.active_threads.insert(self.thread);
        }
    }
}

/// A pair of sources is a source that calls both in order. Nested pairs make up the list of all sources.
impl<A: Source, B: Source> Source for (A, B) {
    type Survey = (A::Survey, B::Survey);
    type State<'a> = (A::State<'a>, B::State<'a>);

    #[inline(always)]
    fn survey(survey: &mut Self::Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, time: u64) {
        A::survey(&mut survey.0, context, event, time);
        B::survey(&mut survey.1, context, event, time);
    }

    fn end_survey(survey: &mut Self::Survey) {
        A::end_survey(&mut survey.0);
        B::end_survey(&mut survey.1);
    }

    fn define(job: &Job<'_>, surveys: Vec<Self::Survey>, registry: &mut Registry) -> Self {
        let (first, second) = surveys.into_iter().unzip();
        (A::define(job, first, registry), B::define(job, second, registry))
    }

    fn begin_process<'a>(&'a self, context: ProcessContext<'a>) -> Self::State<'a> {
        (self.0.begin_process(context), self.1.begin_process(context))
    }

    fn begin_thread<'a>(&'a self, state: &mut Self::State<'a>, timeline: &mut Timeline<'a>) -> Result<()> {
        self.0.begin_thread(&mut state.0, timeline)?;
        self.1.begin_thread(&mut state.1, timeline)
    }

    #[inline(always)]
    fn enter_call<'a>(&'a self, state: &mut Self::State<'a>, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        self.0.enter_call(&mut state.0, timeline, call)?;
        self.1.enter_call(&mut state.1, timeline, call)
    }

    #[inline(always)]
    fn leave_call<'a>(&'a self, state: &mut Self::State<'a>, timeline: &mut Timeline<'a>, call: &Call) -> Result<()> {
        self.0.leave_call(&mut state.0, timeline, call)?;
        self.1.leave_call(&mut state.1, timeline, call)
    }

    #[inline(always)]
    fn write<'a>(
        &'a self,
        state: &mut Self::State<'a>,
        timeline: &mut Timeline<'a>,
        others: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        self.0.write(&mut state.0, timeline, others, event, moment)?;
        self.1.write(&mut state.1, timeline, others, event, moment)
    }

    fn keeps_open(state: &Self::State<'_>, timeline: &Timeline<'_>) -> bool {
        A::keeps_open(&state.0, timeline) || B::keeps_open(&state.1, timeline)
    }

    fn end_thread<'a>(&'a self, state: &mut Self::State<'a>, timeline: &Timeline<'a>) {
        self.0.end_thread(&mut state.0, timeline);
        self.1.end_thread(&mut state.1, timeline);
    }

    fn end_process<'a>(&'a self, state: Self::State<'a>, counts: &mut Counts) {
        self.0.end_process(state.0, counts);
        self.1.end_process(state.1, counts);
    }

    fn gather(&mut self, world: &World) -> Result<()> {
        self.0.gather(world)?;
        self.1.gather(world)
    }

    fn report(&self, job: &Job<'_>, summary: &mut Summary) {
        self.0.report(job, summary);
        self.1.report(job, summary);
    }

    fn set_properties(&self, job: &Job<'_>, summary: &Summary, archive: &mut Archive) -> Result<()> {
        self.0.set_properties(job, summary, archive)?;
        self.1.set_properties(job, summary, archive)
    }

    fn write_definitions(&self, job: &Job<'_>, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        self.0.write_definitions(job, writer)?;
        self.1.write_definitions(job, writer)
    }
}
