//! A location's past as a limited number of sums. They are cut at the last times at which it met other locations,
//! because the comparison with those starts there. Any other span gets a share of the buckets that it overlaps.

use super::usage::Usage;
use crate::trace::{Span, overlap};

/// The number of buckets that need not begin at a meeting.
const MAX_OTHERS: usize = 8;

pub struct Buckets {
    /// They follow each other without gaps, until `end`.
    all: Vec<(Span, Usage)>,
    pub end: i64,
}

impl Buckets {
    pub fn new(start: i64) -> Self {
        Self { all: vec![], end: start }
    }

    /// The spans of the buckets to add until `end`. `meetings` are in time order.
    pub fn next_spans(&self, end: i64, meetings: &[i64]) -> Vec<Span> {
        let cuts = || meetings.iter().copied().filter(|&time| self.end < time && time < end);
        [self.end].into_iter().chain(cuts()).zip(cuts().chain([end])).filter(|(start, end)| start < end).collect()
    }

    pub fn push(&mut self, span: Span, usage: Usage, meetings: &[i64]) {
        self.end = span.1;
        self.all.push((span, usage));
        loop {
            let others = (1..self.all.len()).filter(|&nth| meetings.binary_search(&self.all[nth].0.0).is_err());
            // Old buckets may be longer than recent ones.
            let size = |&nth: &usize| {
                (self.all[nth].0.1 - self.all[nth - 1].0.0) as f64 / (self.end - self.all[nth].0.0) as f64
            };
            let is_full = others.clone().count() > MAX_OTHERS;
            let Some(nth) = others.filter(|_| is_full).min_by(|one, other| size(one).total_cmp(&size(other))) else {
                break;
            };
            let ((_, end), usage) = self.all.remove(nth);
            self.all[nth - 1].0.1 = end;
            self.all[nth - 1].1.absorb(usage);
        }
    }

    /// Visits the buckets that overlap a span, each with the share of it that does.
    #[inline]
    pub fn for_each(&self, span: Span, mut visit: impl FnMut(&Usage, f64)) {
        for (own, usage) in
            self.all.iter().rev().take_while(|(own, _)| own.1 > span.0).filter(|(own, _)| own.0 < span.1)
        {
            visit(usage, overlap(*own, span) as f64 / (own.1 - own.0) as f64);
        }
    }

    pub fn count_as_waiting(&mut self, paths: [u32; 2], span: Span) {
        for (own, usage) in self.all.iter_mut().rev().take_while(|(own, _)| own.1 > span.0) {
            usage.count_as_waiting(paths, overlap(*own, span));
        }
    }
}
