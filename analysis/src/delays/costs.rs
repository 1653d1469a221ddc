//! The result of the delay analysis.

use crate::{sampled::Excess, trace::Span, waits::Kind};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// An activity that has delayed a location, and the wait that the delay led to first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Delay {
    pub location: u32,
    pub activity: u32,
    /// The call path to which the location came late, or `NONE`.
    pub late_call: u32,
    /// The region of the waiting call, or `NONE` for an idle thread.
    pub waiting_in: u32,
    pub kind: Kind,
}

impl Delay {
    pub fn evidence_key(&self) -> (u32, u32, u32) {
        (self.location, self.activity, self.late_call)
    }
}

/// In nanoseconds of waiting.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub total: f64,
    /// The part of `total` in which threads waited for the delayed location itself.
    pub direct: f64,
    /// The largest cost of one wait, and the interval in which that arose.
    pub worst: (f64, Span),
}

impl Cost {
    #[inline]
    pub fn add(&mut self, other: Self) {
        let worst = if other.worst.0 > self.worst.0 { other.worst } else { self.worst };
        *self = Self { total: self.total + other.total, direct: self.direct + other.direct, worst };
    }
}

/// What the samples say about the delays that have the same location, activity and late call.
#[derive(Default)]
pub struct Evidence {
    pub excess: Excess,
    /// The sampled nanoseconds of the direct waits, by stack.
    pub waiting: FxHashMap<u32, i64>,
}

#[derive(Default)]
pub struct Costs {
    /// Sorted, once the analysis is finished.
    pub delays: IndexMap<Delay, Cost, FxBuildHasher>,
    pub evidence: FxHashMap<(u32, u32, u32), Evidence>,
}

impl Costs {
    pub(super) fn absorb(&mut self, other: Self) {
        other.delays.into_iter().for_each(|(delay, cost)| self.delays.entry(delay).or_default().add(cost));
        for (key, more) in other.evidence {
            let sum = self.evidence.entry(key).or_default();
            sum.excess.absorb(more.excess);
            more.waiting.into_iter().for_each(|(context, time)| *sum.waiting.entry(context).or_default() += time);
        }
    }
}
