//! Waits among the OpenMP threads of a process: at barriers, and idle between parallel regions.

use super::wait::{Found, Kind};
use crate::trace::{NONE, Role, Trace, Visit};
use rustc_hash::FxHashMap;

/// One thread's visit to a barrier.
#[derive(Clone, Copy)]
struct Member {
    barrier: Visit,
    /// The enclosing parallel region. Its state is `NONE` if the recording began inside it.
    parallel: Visit,
}

pub fn find(found: &mut Found<'_>, process: u32) {
    let trace = found.trace;
    let mut teams: Vec<Vec<Visit>> = vec![];
    for members in members_by_construct(trace, process).into_values() {
        let mut rest = &members[..];
        while !rest.is_empty() {
            let (team, later) = rest.split_at(first_barrier_size(trace, rest));
            at_barrier(found, team);
            let mut regions: Vec<_> =
                team.iter().map(|member| member.parallel).filter(|visit| visit.state != NONE).collect();
            regions.sort_unstable();
            if !regions.is_empty() && teams.last() != Some(&regions) {
                teams.push(regions);
            }
            rest = later;
        }
    }
    teams.sort_by_key(|team| trace.state(team[0]).start);
    between_teams(found, process, &teams);
}

/// The visits to barriers in the order of entry, by the region of the parallel construct around them.
fn members_by_construct(trace: &Trace, process: u32) -> FxHashMap<u32, Vec<Member>> {
    let mut all = FxHashMap::<u32, Vec<Member>>::default();
    for location in trace.definitions.processes[process as usize].locations.clone() {
        let timeline = &trace.timelines[location as usize];
        let visit = |state| Visit { location, state };
        for state in trace.states_with(timeline, Role::TeamBarrier) {
            let outer = |&state: &u32| Some(timeline.states[state as usize].parent).filter(|&parent| parent != NONE);
            let parallel =
                std::iter::successors(Some(state), outer).find(|&state| trace.role(visit(state)) == Role::Parallel);
            let construct = parallel.map_or(NONE, |state| trace.paths.get(trace.state(visit(state)).path).region);
            all.entry(construct)
                .or_default()
                .push(Member { barrier: visit(state), parallel: visit(parallel.unwrap_or(NONE)) });
        }
    }
    all.values_mut().for_each(|members| members.sort_by_key(|member| trace.state(member.barrier).start));
    all
}

/// The archive does not say which visits belong together, but no thread leaves a barrier before all have entered it.
fn first_barrier_size(trace: &Trace, members: &[Member]) -> usize {
    let mut first_leave = i64::MAX;
    let is_next_barrier = |(nth, member): (usize, &Member)| {
        let state = trace.state(member.barrier);
        let is_again = || members[..nth].iter().any(|earlier| earlier.barrier.location == member.barrier.location);
        let is_next = state.start > first_leave || state.start == first_leave && is_again();
        first_leave = first_leave.min(state.end);
        is_next
    };
    members.iter().enumerate().position(is_next_barrier).unwrap_or(members.len())
}

fn at_barrier(found: &mut Found<'_>, team: &[Member]) {
    let trace = found.trace;
    let Some((last, others)) = team.split_last() else { return };
    let arrival = trace.state(last.barrier).start;
    for &Member { barrier, .. } in others {
        // A thread that runs tasks in the barrier waits only after the last of them.
        let later = &trace.timelines[barrier.location as usize].states[barrier.state as usize + 1..];
        let inside = later.iter().take_while(|state| state.start < arrival);
        let work = inside.filter(|state| !matches!(trace.region(state.path).role, Role::Preempted | Role::Blocked));
        let start = work.fold(trace.state(barrier).start, |start, state| start.max(state.end));
        found.add_span(Kind::TeamBarrier, barrier, last.barrier, (start, arrival));
    }
    found.synchronise(team.iter().map(|member| member.barrier), arrival);
}

/// A team has its threads' parallel regions. Its primary thread comes first, since it has created the others.
///
/// A new thread is idle from the end of the previous team, or from the start of the process's work, and the threads of
/// the last team until the end of that work: their processors were there, even if they themselves were not.
fn between_teams(found: &mut Found<'_>, process: u32, teams: &[Vec<Visit>]) {
    let trace = found.trace;
    let is_outermost = |visit: &&Visit| trace.state(**visit).parent == NONE;
    let Some(last) = teams.iter().rfind(|team| team[1..].iter().any(|visit| is_outermost(&visit))) else { return };
    let (start, end) = trace.working_time_of(process);
    let (mut idle_since, mut last_join) = (FxHashMap::<u32, i64>::default(), start);
    for team in teams {
        let (primary, fork) = (team[0], trace.state(team[0]).start);
        for &member in team.iter().filter(is_outermost) {
            let region = trace.state(member);
            let since = idle_since.insert(member.location, region.end).unwrap_or(last_join);
            if member != primary {
                found.add_span(
                    Kind::IdleThread,
                    Visit { state: NONE, ..member },
                    primary,
                    (since, fork.min(region.start)),
                );
            }
        }
        if team.len() > 1 {
            last_join = trace.state(primary).end;
        }
        found.synchronise(team.iter().copied(), fork);
    }
    let primary = Visit { state: NONE, ..last[0] };
    for &worker in last[1..].iter().filter(is_outermost) {
        found.add_span(Kind::IdleThread, Visit { state: NONE, ..worker }, primary, (trace.state(worker).end, end));
    }
}
