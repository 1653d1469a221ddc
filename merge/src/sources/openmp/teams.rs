//! The parallel regions of one process.
//!
//! The probes see the call that starts a team, and each member's run of the outlined function. A member's implicit
//! barrier has no probe: it is written from the end of the member's work until the starting call returns.

use super::classes::{FORK, PARALLEL, TEAM, WAIT, WORK};
use crate::{
    call::Moment,
    output::{Observer, ProcessContext, Timeline, Timelines, Visit},
};
use anyhow::Result;
use rtrace_otf2::{CommRef, Paradigm, RegionRef};
use rtrace_probes::nesting::Ending;
use std::{cell::RefCell, cmp::Reverse};

/// A team: the location that started it, and when.
type Team = (usize, u64);

/// A team that has not ended, as the thread that started it knows it.
struct Fork {
    since: u64,
    /// The id of the outlined function, once the starting thread has entered it.
    work: Option<u32>,
    members: u32,
    /// The team's whole work is a loop.
    is_loop: bool,
}

#[derive(Default)]
struct Thread {
    /// The teams that the thread is in, innermost last, each with its outlined function. The team is `None` if its
    /// start was not seen.
    teams: Vec<(Option<Team>, u32)>,
    forks: Vec<Fork>,
}

/// The process's timelines share this as their `Observer`, so no borrow may last while a visit is closed.
pub struct Teams {
    /// One for each location.
    threads: RefCell<Vec<Thread>>,
    /// The teams whose `FORK` the current event has ended.
    pub ended: RefCell<Vec<Team>>,
    implicit_barrier: Option<RegionRef>,
}

/// Ends the thread's part in its innermost team.
fn leave_team(timeline: &mut Timeline<'_>, moment: Moment<'_>) -> Result<()> {
    timeline.nesting.end_region(|visit| visit.is(&WAIT));
    timeline.nesting.end_region(|visit| visit.is(&PARALLEL));
    if timeline.innermost_is(&TEAM) {
        timeline.nesting.end_region(|visit| visit.is(&TEAM));
    }
    timeline.write_closed(moment)
}

impl Teams {
    pub fn new(locations: usize, implicit_barrier: Option<RegionRef>) -> Self {
        let threads = RefCell::new((0..locations).map(|_| Thread::default()).collect());
        Self { threads, ended: RefCell::default(), implicit_barrier }
    }

    pub fn is_member(&self, nth: usize) -> bool {
        !self.threads.borrow()[nth].teams.is_empty()
    }

    /// Returns the visit for the call that starts a team. `size` is known if the team has records.
    pub fn fork(&self, timeline: &mut Timeline<'_>, size: Option<usize>, is_loop: bool, time: u64) -> Result<Visit> {
        self.threads.borrow_mut()[timeline.location.nth].forks.push(Fork {
            since: time,
            work: None,
            members: 0,
            is_loop,
        });
        if let Some(size) = size {
            timeline.location.at(time)?.thread_fork(time, Paradigm::OPEN_MP, size as u32)?;
        }
        Ok(Visit::new(&FORK, size.is_some().into(), None))
    }

    /// Opens the parallel region around the outlined function `work`. Returns whether that is a loop as a whole.
    pub fn enter(
        &self,
        timeline: &mut Timeline<'_>,
        others: &Timelines<'_>,
        (work, region, comm): (u32, Option<RegionRef>, Option<CommRef>),
        moment: Moment<'_>,
    ) -> Result<bool> {
        let (nth, is_master) = (timeline.location.nth, timeline.innermost_is(&FORK));
        if timeline.innermost_is(&WAIT) {
            leave_team(timeline, moment)?;
        }
        let own = self.threads.borrow_mut()[nth].forks.last_mut().filter(|_| is_master).map(|fork| {
            fork.work = Some(work);
            (nth, fork.since)
        });
        let team =
            own.or_else(|| if timeline.is_in_call { None } else { self.join(timeline.context, others, nth, work) });
        self.threads.borrow_mut()[nth].teams.push((team, work));
        if let Some(comm) = comm {
            timeline.location.at(moment.time)?.team_begin(moment.time, comm)?;
            timeline.begin_region(Visit::new(&TEAM, comm.0.into(), None), moment)?;
        }
        timeline.begin_region(Visit::new(&PARALLEL, 0, region), moment)?;
        let is_loop = |(master, since): Team| {
            self.threads.borrow()[master].forks.iter().any(|it| it.since == since && it.is_loop)
        };
        Ok(team.is_some_and(is_loop))
    }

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
    pub fn end(&self, context: ProcessContext<'_>, others: &mut Timelines<'_>, team: Team, time: u64) -> Result<()> {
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
    fn ended(&self, timeline: &mut Timeline<'_>, visit: &Visit, _: Ending, time: u64) -> Result<()> {
        let nth = timeline.location.nth;
        let thread = &mut self.threads.borrow_mut()[nth];
        if visit.is(&PARALLEL) {
            thread.teams.pop();
        } else if visit.is(&TEAM) {
            timeline.location.at(time)?.team_end(time, CommRef(visit.key as u32))?;
        } else if visit.is(&FORK) {
            self.ended.borrow_mut().extend(thread.forks.pop().map(|fork| (nth, fork.since)));
            if visit.key == 1 {
                timeline.location.at(time)?.thread_join(time, Paradigm::OPEN_MP)?;
            }
        }
        Ok(())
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
