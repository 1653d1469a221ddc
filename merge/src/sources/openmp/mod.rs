//! OpenMP's parallel regions, barriers, tasks, loops and locks. `tasks` gives a task its number and its predecessors.

mod classes;
mod locks;
mod refs;
mod survey;
mod teams;

use crate::{
    call::{Call, Moment},
    job::Job,
    output::{DefinitionWriter, Observer, ProcessContext, Registry, Timeline, Timelines, Visit},
    source::{Source, SurveyContext},
};
use anyhow::Result;
use classes::{BARRIER, LOOP, OTHER, WORK};
use locks::{Locks, Request};
use refs::{Known, Refs};
use rtrace_otf2::CommRef;
use rtrace_probes::layout::{Frame, Openmp, OpenmpCall, Step};
use rtrace_spool::{Event, Role};
use std::rc::Rc;
use survey::Survey;
use teams::Teams;

/// libgomp's unnamed critical section has no lock in the program's memory, and is known by this address.
const UNNAMED_CRITICAL: u64 = 1;

pub struct OpenMp {
    refs: Refs,
    surveys: Vec<Survey>,
}

pub struct State {
    teams: Rc<Teams>,
    locks: Rc<Locks>,
    /// One for each location.
    threads: Vec<Thread>,
}

#[derive(Clone, Default)]
struct Thread {
    /// How many teams it has started, and how many parallel regions it has entered.
    forks: u64,
    regions: u64,
    /// Those of the function that it enters next.
    arguments: [u64; 3],
}

impl Source for OpenMp {
    type Survey = Survey;
    /// `None` if the job does not use OpenMP.
    type State<'a> = Option<State>;

    #[inline(always)]
    fn survey(survey: &mut Survey, context: &mut SurveyContext<'_>, event: &Event<'_>, _: u64) {
        match event {
            Event::Frame { step, frame } => survey.step(context, *step, frame),
            Event::OpenMp { call, .. } => survey.record(*call),
            _ => {}
        }
    }

    fn end_survey(survey: &mut Survey) {
        survey.end();
    }

    fn define(job: &Job<'_>, surveys: Vec<Survey>, registry: &mut Registry) -> Self {
        Self { refs: Refs::assign(job, &surveys, registry), surveys }
    }

    fn begin_process(&self, context: ProcessContext<'_>) -> Option<State> {
        let (count, refs) = (context.group.threads.len(), &self.refs);
        (!refs.known.is_empty()).then(|| State {
            teams: Rc::new(Teams::new(count, refs.implicit_barrier)),
            locks: Rc::new(Locks::new(count, refs.lock)),
            threads: vec![Thread::default(); count],
        })
    }

    fn begin_thread<'a>(&'a self, state: &mut Option<State>, timeline: &mut Timeline<'a>) -> Result<()> {
        if let Some(State { teams, locks, .. }) = state {
            timeline.observers.extend([teams.clone() as Rc<dyn Observer>, locks.clone()]);
        }
        Ok(())
    }

    /// A `FORK` that an MPI call has closed was not seen to return, so the time does not end its team.
    #[inline(always)]
    fn leave_call<'a>(&'a self, state: &mut Option<State>, _: &mut Timeline<'a>, _: &Call) -> Result<()> {
        if let Some(state) = state {
            state.teams.ended.borrow_mut().clear();
        }
        Ok(())
    }

    #[inline(always)]
    fn write<'a>(
        &'a self,
        state: &mut Option<State>,
        timeline: &mut Timeline<'a>,
        others: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        let Some(state) = state else { return Ok(()) };
        match event {
            Event::Frame { step: Step::ENTERED, frame } => self.enter(state, timeline, others, frame, moment)?,
            Event::OpenMp { call, record } => self.record(state, timeline, *call, &record.get(), moment)?,
            _ => {}
        }
        let teams = &state.teams;
        if teams.ended.borrow().is_empty() {
            return Ok(());
        }
        // As above, the time counts only if this thread's own code was seen to go on.
        let is_seen = event.is_user_event() && !event.is_system_call() && !timeline.is_in_call;
        let mut ended =
            teams.ended.take().into_iter().filter(|&(master, _)| is_seen && master == timeline.location.nth);
        ended.try_for_each(|team| teams.end(timeline.context, others, team, moment.time))
    }

    fn keeps_open(state: &Option<State>, timeline: &Timeline<'_>) -> bool {
        state.as_ref().is_some_and(|state| state.teams.is_member(timeline.location.nth))
    }

    fn write_definitions(&self, _: &Job<'_>, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        self.refs.write(writer)
    }
}

fn end_loop(timeline: &mut Timeline<'_>, moment: Moment<'_>) -> Result<()> {
    if timeline.innermost_is(&LOOP) {
        timeline.nesting.end_region(|visit| visit.is(&LOOP));
    }
    timeline.write_closed(moment)
}

impl OpenMp {
    fn enter(
        &self,
        state: &mut State,
        timeline: &mut Timeline<'_>,
        others: &Timelines<'_>,
        frame: &Frame,
        moment: Moment<'_>,
    ) -> Result<()> {
        let (id, context, nth) = (frame.function(), timeline.context, timeline.location.nth);
        let Some(&Known { role, region, next }) = self.refs.known.get(&(context.process.host, id)) else {
            return Ok(());
        };
        let (State { teams, locks, threads }, survey) = (state, &self.surveys[context.process.index.0]);
        let (own, surveyed) = (&mut threads[nth], survey.threads.get(&context.group.threads[nth]));
        (own.forks, own.regions) =
            (own.forks + u64::from(role.is_fork()), own.regions + u64::from(role == Role::Parallel));
        if context.host.functions.dropped.get(&id).is_some_and(|&since| since < moment.time) {
            return Ok(());
        }
        timeline.step(Step::ENTERED, frame, moment)?;
        let request = |lock| locks.request(timeline, Request { lock, since: moment.time, block: next }, region);
        let visit = match role {
            Role::Fork | Role::LoopFork => {
                let size =
                    surveyed.and_then(|it| it.forks.team(own.forks - 1)).map(|team| survey.teams[team as usize].len());
                Some(teams.fork(timeline, size, role == Role::LoopFork, moment.time)?)
            }
            Role::Parallel => {
                let team = surveyed.and_then(|it| it.regions.team(own.regions - 1));
                let comm = team.map(|team| CommRef(self.refs.first_comms[context.process.index.0] + team));
                let is_loop = teams.enter(timeline, others, (id, region, comm), moment)?;
                timeline.enter_frame(Visit::new(&WORK, 0, None), frame, moment)?;
                return if is_loop { self.begin_loop(timeline, moment) } else { Ok(()) };
            }
            Role::Task => return timeline.enter_detailed_frame(Visit::new(&OTHER, 0, region), frame, moment),
            Role::TaskWait | Role::Ordered => Some(Visit::new(&OTHER, 0, region)),
            Role::Critical { argument } => {
                request(argument.and_then(|at| own.arguments.get(usize::from(at)).copied()).unwrap_or(UNNAMED_CRITICAL))
            }
            Role::Lock => request(own.arguments[0]),
            Role::Function | Role::Probe => None,
            Role::Barrier => {
                end_loop(timeline, moment)?;
                // One runtime's barrier may be built on another's.
                Some(Visit::new(&BARRIER, 0, region.filter(|_| !timeline.innermost_is(&BARRIER))))
            }
        };
        visit.map_or(Ok(()), |visit| timeline.enter_frame(visit, frame, moment))
    }

    fn begin_loop(&self, timeline: &mut Timeline<'_>, moment: Moment<'_>) -> Result<()> {
        end_loop(timeline, moment)?;
        let region = self.refs.worksharing_loop.filter(|_| timeline.context.is_on(moment.time));
        timeline.begin_region(Visit::new(&LOOP, 0, region), moment)
    }

    fn record(
        &self,
        state: &mut State,
        timeline: &mut Timeline<'_>,
        call: OpenmpCall::Type,
        record: &Openmp,
        moment: Moment<'_>,
    ) -> Result<()> {
        match call {
            OpenmpCall::ARGUMENTS => state.threads[timeline.location.nth].arguments = record.words,
            OpenmpCall::LOOP_BEGIN => self.begin_loop(timeline, moment)?,
            OpenmpCall::LOOP_END => end_loop(timeline, moment)?,
            OpenmpCall::BLOCK_END => state.locks.end_block(timeline, moment)?,
            OpenmpCall::UNSET_LOCK => state.locks.release(timeline, record.words[0], moment.time)?,
            _ => {}
        }
        Ok(())
    }
}
