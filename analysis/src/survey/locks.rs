//! Sums up a location's waits for locks.

use crate::trace::{LockKey, LockSum, LockWait, NONE, Sample, Span, Visit};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

const MOST_MOMENTS: usize = 256;
/// At first there is a moment for each so many nanoseconds of waiting.
const FIRST_STEP: i64 = 1_000_000;

#[derive(Default)]
pub struct LockWaits {
    pub sums: IndexMap<LockKey, LockSum, FxBuildHasher>,
    /// The latest sample that has a frame of the job's own.
    sample: Option<Sample>,
    pub moments: Vec<(LockKey, i64)>,
    /// How often the moments have been thinned out, and the waiting since the last one.
    halvings: u32,
    waited: i64,
}

impl LockWaits {
    pub fn sample(&mut self, sample: Sample) {
        self.sample = Some(sample);
    }

    /// `span` is the selected part of the wait.
    pub fn add(&mut self, LockWait { visit, address, holder, is_sampled }: LockWait, (start, end): Span) {
        let context = self.sample.filter(|sample| sample.time > visit.start).map_or(NONE, |sample| sample.context);
        let (key, longest) = (LockKey { address, holder, context, is_sampled }, Visit { start, end, ..visit });
        let sum = self.sums.entry(key).or_insert(LockSum { count: 0, time: 0, longest });
        (sum.count, sum.time) = (sum.count + 1, sum.time.saturating_add(end - start));
        if longest.length() > sum.longest.length() {
            sum.longest = longest;
        }
        self.waited = self.waited.saturating_add(end - start);
        while self.waited >= FIRST_STEP.saturating_mul(1 << self.halvings) {
            self.waited -= FIRST_STEP.saturating_mul(1 << self.halvings);
            // A sample says who held the lock at its end only.
            self.moments.push((key, if is_sampled { end } else { end - self.waited }));
            if self.moments.len() == MOST_MOMENTS {
                self.moments = self.moments.iter().copied().skip(1).step_by(2).collect();
                self.halvings += 1;
            }
        }
    }
}
