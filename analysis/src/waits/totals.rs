//! The sums over the waits of the selected locations.

use super::{
    pending::Released,
    wait::{Kind, Wait},
};
use crate::{
    survey::Plan,
    trace::{Role, Span, Trace, overlap},
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Class {
    pub kind: Kind,
    pub late_process: u32,
    /// The call paths of the late call and of the waiting one. Both may be `NONE`.
    pub late_call: u32,
    pub waiting_call: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Own {
    /// It waits or is waited for, whether it is selected or not.
    pub takes_part: bool,
    pub in_polls: i64,
    pub in_small_messages: i64,
    /// Within `Plan::whole_run`, and within `Plan::working_time`.
    pub at_team_barriers: [i64; 2],
}

pub struct WaitTotals {
    /// The time and the number of waits.
    pub by_class: FxHashMap<Class, (i64, u64)>,
    pub by_location: Vec<Own>,
}

impl WaitTotals {
    pub fn new(trace: &Trace) -> Self {
        Self { by_class: FxHashMap::default(), by_location: vec![Own::default(); trace.summaries.len()] }
    }

    pub fn add(&mut self, trace: &Trace, plan: &Plan, all: &[Released]) {
        let periods = [plan.whole_run, plan.working_time].map(Option::unwrap_or_default);
        let sums = self.by_location.par_iter_mut().zip(all).enumerate().map(|(location, (own, released))| {
            own.takes_part |= !released.waits.is_empty();
            own.add(trace, periods, if trace.is_selected(location as u32) { &released.waits } else { &[] })
        });
        for (class, (time, count)) in sums.collect::<Vec<_>>().into_iter().flatten() {
            let sum = self.by_class.entry(class).or_default();
            *sum = (sum.0.saturating_add(time), sum.1 + count);
        }
        let causes = all.iter().flat_map(|released| &released.jumps);
        causes.for_each(|jump| self.by_location[jump.to as usize].takes_part = true);
    }

    pub fn seconds(&self) -> f64 {
        self.by_class.values().map(|&(time, _)| i128::from(time)).sum::<i128>() as f64 / 1e9
    }
}

impl Own {
    fn add(&mut self, trace: &Trace, periods: [Span; 2], waits: &[Wait]) -> FxHashMap<Class, (i64, u64)> {
        let mut sums = FxHashMap::<Class, (i64, u64)>::default();
        let is_alike = |one: &Wait, next: &Wait| {
            (one.kind, one.path, one.cause.location, one.cause.path)
                == (next.kind, next.path, next.cause.location, next.cause.path)
        };
        for run in waits.chunk_by(is_alike) {
            let Wait { kind, path: waiting_call, cause, .. } = run[0];
            let class =
                Class { kind, late_process: trace.process(cause.location), late_call: cause.path, waiting_call };
            let sum = sums.entry(class).or_default();
            *sum = (run.iter().fold(sum.0, |sum, wait| sum.saturating_add(wait.length())), sum.1 + run.len() as u64);
            self.in_small_messages += run.iter().filter(|wait| wait.is_small).map(Wait::length).sum::<i64>();
            for (time, period) in self.at_team_barriers.iter_mut().zip(periods).filter(|_| kind == Kind::TeamBarrier) {
                *time += run.iter().map(|wait| overlap((wait.start, wait.end), period)).sum::<i64>();
            }
        }
        let polls = sums.iter().filter(|(class, _)| trace.role(class.waiting_call) == Role::Poll);
        self.in_polls += polls.map(|(_, (time, _))| time).sum::<i64>();
        sums
    }
}
