//! What a thread was doing in an interval, apart from waiting.

use crate::{
    cursors::Cursors,
    trace::{CallPath, NONE, Paths, RegionKind, Role, State, Trace},
    waits::Wait,
};
use std::sync::OnceLock;

/// An interval with more states than this is looked up in checkpoints, so that long ones cost no more than short ones.
const CHECKPOINT_STATES: usize = 256;

/// The activity of the time outside all regions.
pub const UNTRACED: u32 = 0;

/// Nanoseconds by activity. It is cheap to clear, however many activities the trace has.
pub struct Times {
    values: Vec<i64>,
    is_used: Vec<bool>,
    used: Vec<u32>,
    /// For the searches that fill these times.
    cursors: Cursors,
}

impl Times {
    #[inline]
    fn add(&mut self, activity: u32, time: i64) {
        if !std::mem::replace(&mut self.is_used[activity as usize], true) {
            self.used.push(activity);
        }
        self.values[activity as usize] = self.values[activity as usize].wrapping_add(time);
    }

    pub fn get(&self, activity: u32) -> i64 {
        self.values[activity as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, i64)> {
        self.used.iter().map(|&activity| (activity, self.get(activity)))
    }

    pub fn clear(&mut self) {
        for activity in self.used.drain(..) {
            (self.values[activity as usize], self.is_used[activity as usize]) = (0, false);
        }
    }
}

/// A location's times from its first checkpoint until `time`.
struct Checkpoint {
    time: i64,
    totals: Vec<(u32, i64)>,
}

/// An activity is a call path in a form that can be compared between threads:
/// - It starts at its outermost parallel region, because only a team's primary thread has the regions around that.
/// - All that happens inside an MPI call or a barrier belongs to that call.
/// - The time that a function sleeps belongs to the function.
pub struct Activities<'a> {
    trace: &'a Trace,
    waits: &'a [Vec<Wait>],
    by_path: Vec<u32>,
    count: usize,
    checkpoints: Vec<OnceLock<Vec<Checkpoint>>>,
}

impl<'a> Activities<'a> {
    pub fn new(trace: &'a Trace, waits: &'a [Vec<Wait>]) -> Self {
        #[derive(Clone, Copy, Default)]
        struct Context {
            activity: u32,
            is_in_call: bool,
            is_in_parallel: bool,
        }
        let mut activities = Paths::default();
        activities.add(CallPath { parent: NONE, region: NONE, site: NONE });
        let mut contexts: Vec<Context> = vec![];
        for number in 0..trace.paths.count() as u32 {
            let (path, region) = (trace.paths.get(number), trace.region(number));
            let outer = contexts.get(path.parent as usize).copied().unwrap_or_default();
            let is_parallel = region.role == Role::Parallel;
            let parent = if is_parallel && !outer.is_in_parallel { UNTRACED } else { outer.activity };
            // A barrier may run tasks, which are activities of their own.
            let is_off_cpu = matches!(region.role, Role::Preempted | Role::Blocked);
            let is_in_barrier =
                is_off_cpu && path.parent != NONE && trace.region(path.parent).role == Role::TeamBarrier;
            contexts.push(match outer.is_in_call || is_in_barrier || region.role == Role::Blocked {
                true => outer,
                false => Context {
                    activity: activities.add(CallPath { parent, ..path }),
                    is_in_call: region.kind == RegionKind::Mpi,
                    is_in_parallel: outer.is_in_parallel || is_parallel,
                },
            });
        }
        Self {
            trace,
            waits,
            by_path: contexts.iter().map(|context| context.activity).collect(),
            count: activities.count(),
            checkpoints: trace.timelines.iter().map(|_| OnceLock::new()).collect(),
        }
    }

    pub fn times(&self) -> Times {
        Times {
            values: vec![0; self.count],
            is_used: vec![false; self.count],
            used: vec![],
            cursors: Cursors::default(),
        }
    }

    /// `path` may be `NONE`.
    #[inline]
    pub fn of_path(&self, path: u32) -> u32 {
        self.by_path.get(path as usize).copied().unwrap_or(UNTRACED)
    }

    /// Adds to `times` what a location did from `start` to `end`, multiplied by `sign`.
    pub fn add(&self, times: &mut Times, location: u32, (start, end): (i64, i64), sign: i64) {
        if start >= end {
            return;
        }
        let states = &self.trace.timelines[location as usize].states;
        let first = times.cursors.partition_point(states, |state| state.start < start);
        if states.get(first + 2 * CHECKPOINT_STATES).is_some_and(|state| state.start < end) {
            let all = self.checkpoints[location as usize].get_or_init(|| self.make_checkpoints(location));
            let inside = &all[all.partition_point(|at| at.time < start)..all.partition_point(|at| at.time <= end)];
            if let [early, .., late] = inside {
                early.totals.iter().for_each(|&(activity, time)| times.add(activity, -sign * time));
                late.totals.iter().for_each(|&(activity, time)| times.add(activity, sign * time));
                self.scan(times, location, first, (start, early.time), sign);
                let first = states.partition_point(|state| state.start < late.time);
                return self.scan(times, location, first, (late.time, end), sign);
            }
        }
        self.scan(times, location, first, (start, end), sign);
    }

    fn make_checkpoints(&self, location: u32) -> Vec<Checkpoint> {
        let timeline = &self.trace.timelines[location as usize];
        let (mut times, mut all) = (self.times(), Vec::<Checkpoint>::new());
        // A checkpoint has an entry for each call path, so this spacing keeps them smaller than the states.
        for state in timeline.states.iter().step_by(CHECKPOINT_STATES.max(timeline.totals.len())) {
            if let Some(last) = all.last() {
                let first = timeline.states.partition_point(|state| state.start < last.time);
                self.scan(&mut times, location, first, (last.time, state.start), 1);
            }
            all.push(Checkpoint { time: state.start, totals: times.iter().collect() });
        }
        all
    }

    /// `first` is the index of the first state that starts within the interval or after it.
    fn scan(&self, times: &mut Times, location: u32, first: usize, (start, end): (i64, i64), sign: i64) {
        let (states, waits) = (&self.trace.timelines[location as usize].states, &self.waits[location as usize]);
        self.scan_states(times, states, first, (start, end), sign);
        let overlapping = &waits[times.cursors.partition_point(waits, |wait| wait.end <= start)..];
        for wait in overlapping.iter().take_while(|wait| wait.start() < end) {
            let (from, until) = (wait.start().max(start), wait.end.min(end));
            match states.get(wait.state as usize).filter(|call| wait.end <= call.end) {
                Some(call) => times.add(self.of_path(call.path), -sign * (until - from)),
                // The wait covers several polls, or the thread is idle.
                None => {
                    let first = times.cursors.partition_point(states, |state| state.start < from);
                    self.scan_states(times, states, first, (from, until), -sign);
                }
            }
        }
    }

    fn scan_states(&self, times: &mut Times, states: &[State], first: usize, (start, end): (i64, i64), sign: i64) {
        let add = |times: &mut Times, state: &State| {
            let time = state.end.min(end) - state.start.max(start);
            if time > 0 {
                times.add(self.of_path(state.path), sign * time);
                times.add(self.of_path(self.trace.paths.get(state.path).parent), -sign * time);
            }
        };
        // The time that no state inside the interval takes belongs to the innermost state around it.
        let mut around = first.checked_sub(1).map(|last| &states[last]);
        while let Some(state) = around.filter(|state| state.end < end) {
            add(times, state);
            around = states.get(state.parent as usize);
        }
        times.add(around.map_or(UNTRACED, |state| self.of_path(state.path)), sign * (end - start));
        states[first..].iter().take_while(|state| state.start < end).for_each(|state| add(times, state));
    }
}
