//! Waits among the OpenMP threads of a process: at barriers, and idle between parallel regions. The archive does not say
//! which visits belong together, but no thread leaves a barrier before all have entered it.

use super::wait::{Cause, Found, Kind, Site};
use crate::trace::{ALWAYS, Barrier, Call, NONE, Operation, Parallel, Span, Trace};
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
};

pub struct Teams<'a> {
    trace: &'a Trace,
    working_time: Span,
    /// By construct, the visits to barriers that another thread may still enter.
    barriers: BTreeMap<u32, Vec<Operation<Barrier>>>,
    /// In the order of their beginnings.
    teams: Vec<Team>,
    /// When each thread last left a parallel region, and when the last team of several threads ended.
    idle_since: FxHashMap<u32, i64>,
    last_join: i64,
    /// The latest team that has threads of its own: its primary thread, and those.
    last_team: Option<(u32, Vec<u32>)>,
    /// The ends of the parallel regions in which other threads than the first are now, and the most there have been.
    at_work: BinaryHeap<Reverse<i64>>,
    pub most_at_work: usize,
}

struct Team {
    members: Vec<Operation<Parallel>>,
    /// The time in which all of them were in their first barrier.
    together: Span,
    /// How many of the members have got their waits, and since when a new thread among the others has been idle.
    done: usize,
    previous_join: i64,
}

impl<'a> Teams<'a> {
    pub fn new(trace: &'a Trace, working_time: Span) -> Self {
        let (barriers, teams, idle_since, at_work) = Default::default();
        let last_join = working_time.0;
        Self { trace, working_time, barriers, teams, idle_since, last_join, last_team: None, at_work, most_at_work: 0 }
    }

    /// Takes the visits that began in `window`.
    pub fn add(
        &mut self,
        found: &mut Found,
        barriers: Vec<Operation<Barrier>>,
        mut regions: Vec<Operation<Parallel>>,
        window: Span,
    ) {
        barriers.into_iter().for_each(|visit| self.barriers.entry(visit.what.construct).or_default().push(visit));
        self.barriers.retain(|_, visits| {
            visits.sort_by_key(|visit| (visit.posted.start, visit.location));
            let mut rest = &visits[..];
            while let Some(size) = first_barrier_size(rest, window.1) {
                at_barrier(found, rest.split_off(..size).unwrap_or_default());
            }
            visits.drain(..visits.len() - rest.len());
            !visits.is_empty()
        });

        regions.sort_by_key(|region| (region.posted.start, region.location));
        let mut open: Vec<_> = (0..self.teams.len()).collect();
        for region in regions {
            self.count_at_work(&region);
            open.retain(|&team| self.teams[team].together.1 >= region.posted.start);
            self.join_team(&mut open, region);
        }
        // A team's primary thread is known only once its threads have had time to start.
        let known_before = if window.1 == ALWAYS.1 { ALWAYS.1 } else { window.0 };
        let mut teams = std::mem::take(&mut self.teams);
        teams.retain_mut(|team| {
            let is_known = team.done > 0 || team.members[0].posted.start < known_before;
            if is_known {
                self.before_team(found, team);
            }
            !is_known || team.together.1 >= window.1
        });
        self.teams = teams;
        if self.working_time.1 < known_before {
            self.after_last_team(found);
        }
    }

    fn count_at_work(&mut self, region: &Operation<Parallel>) {
        if region.what.is_outermost && self.trace.thread(region.location) > 0 {
            self.at_work.push(Reverse(region.posted.end));
            while self.at_work.peek().is_some_and(|&Reverse(end)| end <= region.posted.start) {
                self.at_work.pop();
            }
            self.most_at_work = self.most_at_work.max(self.at_work.len());
        }
    }

    /// `open` has the indices of the teams that a thread may still join.
    fn join_team(&mut self, open: &mut Vec<usize>, region: Operation<Parallel>) {
        let Call { start, end, path, .. } = region.completed;
        let fits = |team: &Team| {
            team.members[0].what.construct == region.what.construct
                && start.max(team.together.0) <= end.min(team.together.1)
                && team.members.iter().all(|member| member.location != region.location)
        };
        match open.iter().rev().find(|&&team| fits(&self.teams[team])).map(|&team| &mut self.teams[team]) {
            _ if path == NONE => {}
            Some(team) => {
                team.together = (start.max(team.together.0), end.min(team.together.1));
                team.members.push(region);
            }
            None => {
                open.push(self.teams.len());
                self.teams.push(Team { members: vec![region], together: (start, end), done: 0, previous_join: 0 });
            }
        }
    }

    /// The primary thread has the lowest number, since it has created the others.
    ///
    /// A new thread is idle from the end of the previous team, or from the start of the process's work, and the threads of
    /// the last team until the end of that work: their processors were there, even if they themselves were not.
    fn before_team(&mut self, found: &mut Found, team: &mut Team) {
        let Some(primary) = team.members.iter().min_by_key(|member| member.location) else { return };
        let (fork, new) = (primary.posted.start, &team.members[team.done..]);
        if team.done == 0 {
            team.previous_join = self.last_join;
        }
        let is_idle_outside = |member: &&Operation<Parallel>| self.trace.paths.get(member.posted.path).parent == NONE;
        for member in new.iter().filter(is_idle_outside) {
            let since = self.idle_since.insert(member.location, member.posted.end).unwrap_or(team.previous_join);
            if member.location != primary.location {
                let idle = Site { location: member.location, call: &Call::NONE };
                found.add_span(
                    Kind::IdleThread,
                    idle,
                    Site::posting(primary).cause(),
                    (since, fork.min(member.posted.start)),
                );
            }
        }
        let own = team.members.iter().filter(is_idle_outside).map(|member| member.location);
        let own: Vec<_> = own.filter(|&location| location != primary.location).collect();
        if !own.is_empty() && !new.is_empty() {
            self.last_team = Some((primary.location, own));
        }
        if team.members.len() > 1 && !new.is_empty() {
            self.last_join = primary.posted.end;
            found.synchronise(new.iter().map(Site::posting), fork);
        }
        team.done = team.members.len();
    }

    fn after_last_team(&mut self, found: &mut Found) {
        let Some((primary, others)) = self.last_team.take() else { return };
        let cause = Cause { arrival: self.working_time.1, location: primary, path: NONE };
        for location in others {
            let since = self.idle_since.get_mut(&location).map(|it| std::mem::replace(it, cause.arrival.max(*it)));
            let span = (since.unwrap_or(cause.arrival), cause.arrival);
            found.add_span(Kind::IdleThread, Site { location, call: &Call::NONE }, cause, span);
        }
    }
}

/// `None` if there is no visit, or if one that begins at `time` or later may still belong to the first barrier.
fn first_barrier_size(visits: &[Operation<Barrier>], time: i64) -> Option<usize> {
    let mut first_leave = i64::MAX;
    let is_next_barrier = |(nth, visit): (usize, &Operation<Barrier>)| {
        let is_again = || visits[..nth].iter().any(|earlier| earlier.location == visit.location);
        let is_next = visit.posted.start > first_leave || visit.posted.start == first_leave && is_again();
        first_leave = first_leave.min(visit.posted.end);
        is_next
    };
    visits.iter().enumerate().position(is_next_barrier).or((first_leave < time).then_some(visits.len()))
}

fn at_barrier(found: &mut Found, team: &[Operation<Barrier>]) {
    let Some((last, others)) = team.split_last() else { return };
    let arrival = last.posted.start;
    for visit in others {
        // A thread that runs tasks in the barrier waits only after the last one that came before the arrival.
        let Barrier { idle_since, longest_pause: (start, end), .. } = visit.what;
        let start = if (start..=end).contains(&arrival) && start < end { start } else { idle_since };
        found.add_span(Kind::TeamBarrier, Site::posting(visit), Site::posting(last).cause(), (start, arrival));
    }
    found.synchronise(team.iter().map(Site::posting), arrival);
    // A barrier also waits for the task that ends last.
    let busiest = team.iter().max_by_key(|visit| visit.what.idle_since).unwrap_or(last);
    let cause = Cause { arrival: busiest.what.idle_since, ..Site::posting(busiest).cause() };
    for visit in team {
        found.add_span(
            Kind::TeamBarrier,
            Site::posting(visit),
            cause,
            (visit.what.idle_since.max(arrival), cause.arrival),
        );
    }
}
