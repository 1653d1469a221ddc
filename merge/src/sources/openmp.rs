//! OpenMP's parallel regions and barriers.
//!
//! The probes see the call that starts a team, and each member's run of the outlined function. A member's implicit
//! barrier has no probe: it is written from the end of the member's work until the starting call returns.

use crate::{
    call::{Call, Moment},
    job::Job,
    output::{Class, Observer, ProcessContext, Region, Registry, Timeline, Timelines, Visit},
    source::{Source, SurveyContext},
};
use anyhow::Result;
use rtrace_otf2::{Paradigm, RegionRef, RegionRole};
use rtrace_probes::{
    layout::{Frame, Step},
    nesting::Ending,
};
use rtrace_spool::{Event, Role};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::RefCell, cmp::Reverse, collections::BTreeSet, rc::Rc};

/// The call in which a team starts, works and ends. It has no region.
static FORK: Class = Class { is_observed: true, ..Class::PLAIN };
/// A member's parallel region, which contains its `WORK` and then its `WAIT`. Both regions end with the `FORK`.
static PARALLEL: Class = Class { is_observed: true, may_overlap: true, ..Class::PLAIN };
/// The outlined function. It has no region.
static WORK: Class = Class { is_observed: true, ..Class::PLAIN };
/// The implicit barrier.
static WAIT: Class = Class { may_overlap: true, ..Class::PLAIN };
static BARRIER: Class = Class::PLAIN;

pub struct OpenMp {
    /// The runtime's functions and the outlined ones, by host and id.
    known: FxHashMap<(usize, u32), (Role, Option<RegionRef>)>,
    implicit_barrier: Option<RegionRef>,
}

/// A team: the location that started it, and when.
type Team = (usize, u64);

/// A team that has not ended, as the thread that started it knows it.
struct Fork {
    since: u64,
    /// The id of the outlined function, once the starting thread has entered it.
    work: Option<u32>,
    members: u32,
}

#[derive(Default)]
struct Thread {
    /// The teams that the thread is in, innermost last, each with its outlined function. The team is `None` if its
    /// start was not seen.
    teams: Vec<(Option<Team>, u32)>,
    forks: Vec<Fork>,
}

/// One process's teams. Its timelines share this as their `Observer`, so no borrow may last while a visit is closed.
pub struct Teams {
    /// One for each location.
    threads: RefCell<Vec<Thread>>,
    /// The teams whose `FORK` the current event has ended.
    ended: RefCell<Vec<Team>>,
    implicit_barrier: Option<RegionRef>,
}

impl Source for OpenMp {
    /// The ids of all functions that the process has entered, and the latest, which saves most lookups.
    type Survey = (FxHashSet<u32>, Option<u32>);
    /// `None` if the job does not use OpenMP.
    type State<'a> = Option<Rc<Teams>>;

    #[inline(always)]
    fn survey((called, latest): &mut Self::Survey, _: &mut SurveyContext<'_>, event: &Event<'_>, _: u64) {
        if let Event::Frame { step: Step::ENTERED, frame } = event
            && latest.replace(frame.function()) != *latest
        {
            called.insert(frame.function());
        }
    }

    fn define(job: &Job<'_>, surveys: Vec<Self::Survey>, registry: &mut Registry) -> Self {
        let all = job.input.tree.processes.iter().zip(surveys);
        let called: BTreeSet<_> =
            all.flat_map(|(process, (ids, _))| ids.into_iter().map(|id| (process.host, id))).collect();
        let (mut known, mut implicit_barrier) = (FxHashMap::default(), None);
        for (host, id) in called {
            let functions = &job.input.hosts[host].functions;
            let role = functions.get(id).role;
            let kind = match role {
                Role::Function | Role::Probe => continue,
                Role::Fork => None,
                Role::Parallel => Some(RegionRole::PARALLEL),
                Role::Barrier => Some(RegionRole::BARRIER),
            };
            let region =
                kind.map(|kind| registry.add_region(Region::of_function(functions, id, Paradigm::OPEN_MP, kind)));
            known.insert((host, id), (role, region));
            if role == Role::Parallel {
                let region = Region::new("!$omp implicit barrier", Paradigm::OPEN_MP, RegionRole::IMPLICIT_BARRIER);
                implicit_barrier = Some(registry.add_region(region));
            }
        }
        Self { known, implicit_barrier }
    }

    fn begin_process(&self, context: ProcessContext<'_>) -> Option<Rc<Teams>> {
        (!self.known.is_empty()).then(|| {
            let threads = RefCell::new(context.group.threads.iter().map(|_| Thread::default()).collect());
            Rc::new(Teams { threads, ended: RefCell::default(), implicit_barrier: self.implicit_barrier })
        })
    }

    fn begin_thread<'a>(&'a self, teams: &mut Option<Rc<Teams>>, timeline: &mut Timeline<'a>) -> Result<()> {
        timeline.observers.extend(teams.clone().map(|teams| teams as Rc<dyn Observer>));
        Ok(())
    }

    /// A `FORK` that an MPI call has closed was not seen to return, so the time does not end its team.
    #[inline(always)]
    fn leave_call<'a>(&'a self, teams: &mut Option<Rc<Teams>>, _: &mut Timeline<'a>, _: &Call) -> Result<()> {
        if let Some(teams) = teams {
            teams.ended.borrow_mut().clear();
        }
        Ok(())
    }

    #[inline(always)]
    fn write<'a>(
        &'a self,
        teams: &mut Option<Rc<Teams>>,
        timeline: &mut Timeline<'a>,
        others: &mut Timelines<'a>,
        event: &Event<'_>,
        moment: Moment<'_>,
    ) -> Result<()> {
        let Some(teams) = teams else { return Ok(()) };
        if let Event::Frame { step: Step::ENTERED, frame } = event {
            self.enter(teams, timeline, others, frame, moment)?;
        }
        if teams.ended.borrow().is_empty() {
            return Ok(());
        }
        // As above, the time counts only if this thread's own code was seen to go on.
        let is_seen = event.is_user_event() && !timeline.is_in_call;
        let mut ended =
            teams.ended.take().into_iter().filter(|&(master, _)| is_seen && master == timeline.location.nth);
        ended.try_for_each(|team| teams.end(timeline.context, others, team, moment.time))
    }

    fn keeps_open(teams: &Option<Rc<Teams>>, timeline: &Timeline<'_>) -> bool {
        teams.as_ref().is_some_and(|teams| !teams.threads.borrow()[timeline.location.nth].teams.is_empty())
    }
}

impl OpenMp {
    fn enter(
        &self,
        teams: &Teams,
        timeline: &mut Timeline<'_>,
        others: &Timelines<'_>,
        frame: &Frame,
        moment: Moment<'_>,
    ) -> Result<()> {
        let (id, context, nth) = (frame.function(), timeline.context, timeline.location.nth);
        let Some(&(role, region)) = self.known.get(&(context.process.host, id)) else { return Ok(()) };
        if context.host.functions.dropped.get(&id).is_some_and(|&since| since < moment.time) {
            return Ok(());
        }
        timeline.step(Step::ENTERED, frame, moment)?;
        let visit = match role {
            Role::Fork => {
                teams.threads.borrow_mut()[nth].forks.push(Fork { since: moment.time, work: None, members: 0 });
                Visit::new(&FORK, 0, None)
            }
            Role::Parallel => {
                let is_master = timeline.innermost_is(&FORK);
                if timeline.innermost_is(&WAIT) {
                    leave_team(timeline, moment)?;
                }
                let own = teams.threads.borrow_mut()[nth].forks.last_mut().filter(|_| is_master).map(|fork| {
                    fork.work = Some(id);
                    (nth, fork.since)
                });
                let team =
                    own.or_else(|| if timeline.is_in_call { None } else { teams.join(context, others, nth, id) });
                teams.threads.borrow_mut()[nth].teams.push((team, id));
                timeline.begin_region(Visit::new(&PARALLEL, 0, region), moment)?;
                Visit::new(&WORK, 0, None)
            }
            // One runtime's barrier may be built on another's.
            _ => Visit::new(&BARRIER, 0, region.filter(|_| !timeline.innermost_is(&BARRIER))),
        };
        timeline.enter_frame(visit, frame, moment)
    }
}

/// Ends the thread's part in its innermost team.
fn leave_team(timeline: &mut Timeline<'_>, moment: Moment<'_>) -> Result<()> {
    timeline.nesting.end_region(|visit| visit.is(&WAIT));
    timeline.nesting.end_region(|visit| visit.is(&PARALLEL));
    timeline.write_closed(moment)
}

impl Teams {
    /// Adds the location `nth` to a team that another thread has started for the outlined function `work`. Among
    /// several, it prefers the team of the thread that created it, and then the smallest.
    fn join(&self, context: ProcessContext<'_>, others: &Timelines<'_>, nth: usize, work: u32) -> Option<Team> {
        let (mut threads, creator) = (self.threads.borrow_mut(), context.thread(nth).creator);
        let forks = others
            .present()
            .flat_map(|master| threads[master].forks.iter().enumerate().map(move |(at, fork)| (master, at, fork)));
        let (master, at, _) =
            forks.filter(|(.., fork)| fork.work.is_none_or(|its| its == work)).max_by_key(|&(master, _, fork)| {
                (
                    Some(context.group.threads[master]) == creator,
                    fork.work.is_some(),
                    Reverse((fork.members, fork.since)),
                )
            })?;
        let fork = &mut threads[master].forks[at];
        fork.members += 1;
        Some((master, fork.since))
    }

    /// Ends the parallel regions of the team's other members.
    fn end(&self, context: ProcessContext<'_>, others: &mut Timelines<'_>, team: Team, time: u64) -> Result<()> {
        for nth in others.present().collect::<Vec<_>>() {
            let (at, work, is_innermost) = {
                let teams = &self.threads.borrow()[nth].teams;
                let Some(at) = teams.iter().position(|&(its, _)| its == Some(team)) else { continue };
                (at, teams[at].1, at + 1 == teams.len())
            };
            let Some(mut member) = others.take(nth) else { continue };
            if is_innermost && member.innermost_is(&WAIT) {
                let moment = member.later(time);
                leave_team(&mut member, moment)?;
            } else {
                // The thread is still at work, so it belongs to another team with the same outlined function.
                let other = self.join(context, others, nth, work);
                self.threads.borrow_mut()[nth].teams[at].0 = other;
            }
            others.put_back(nth, member);
        }
        Ok(())
    }
}

impl Observer for Teams {
    fn ended(&self, nth: usize, visit: &Visit) {
        let thread = &mut self.threads.borrow_mut()[nth];
        if visit.is(&PARALLEL) {
            thread.teams.pop();
        } else if visit.is(&FORK) {
            self.ended.borrow_mut().extend(thread.forks.pop().map(|fork| (nth, fork.since)));
        }
    }

    /// After its work a member waits for the team's end, unless that end will not be seen.
    fn ended_last(&self, timeline: &mut Timeline<'_>, visit: &Visit, ending: Ending, moment: Moment<'_>) -> Result<()> {
        let innermost = self.threads.borrow()[timeline.location.nth].teams.last().copied();
        match innermost.filter(|_| visit.is(&WORK) && ending != Ending::CutOff) {
            Some((None, _)) => leave_team(timeline, moment),
            Some(_) => timeline.begin_region(Visit::new(&WAIT, 0, self.implicit_barrier), moment),
            None => Ok(()),
        }
    }
}
