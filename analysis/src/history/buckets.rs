//! A location's past as a limited number of sums. They are cut at the last times at which it met other locations,
//! because the comparison with those starts there. Any other span gets a share of the buckets that it overlaps.

use super::{MAX_MEETINGS, usage::Usage};
use crate::trace::{Span, overlap};

const MAX_BUCKETS: usize = 2 * MAX_MEETINGS;

pub struct Buckets {
    /// They follow each other without gaps, until `end`.
    all: Vec<(Span, Usage)>,
    pub end: i64,
}

impl Buckets {
    pub fn new(start: i64) -> Self {
        Self { all: vec![], end: start }
    }

    /// The spans of the buckets to add until `end`. `meetings` are the latest ones, in time order.
    pub fn next_spans(&self, end: i64, meetings: &[i64]) -> Vec<Span> {
        let cuts = || meetings.iter().copied().filter(|&time| self.end < time && time < end);
        [self.end].into_iter().chain(cuts()).zip(cuts().chain([end])).filter(|(start, end)| start < end).collect()
    }

    pub fn push(&mut self, span: Span, usage: Usage, meetings: &[i64]) {
        self.end = span.1;
        // Meetings that have been forgotten lie before the first that is remembered.
        let has_no_meeting = !meetings.contains(&span.0) && (meetings.len() < MAX_MEETINGS || meetings[0] < span.0);
        self.all.push((span, usage));
        let later = 1..self.all.len();
        let merged = if has_no_meeting {
            later.last()
        } else {
            // Old buckets may be longer than recent ones.
            let size = |&nth: &usize| {
                (self.all[nth].0.1 - self.all[nth - 1].0.0) as f64 / (self.end - self.all[nth].0.0) as f64
            };
            later.filter(|_| self.all.len() > MAX_BUCKETS).min_by(|one, other| size(one).total_cmp(&size(other)))
        };
        if let Some(nth) = merged {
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
