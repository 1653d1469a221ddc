//! The time and the samples in some spans, by call path. The sums are integers, so their order does not matter.

use crate::trace::Span;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub enum Period {
    /// These two are as in `Plan`.
    WholeRun,
    WorkingTime,
    /// From the location's first event to its last.
    Life,
}

/// Indexed by `Period`.
pub struct Periods(pub [Span; 3]);

impl Periods {
    /// Cuts a span where periods begin and end. Each part has a bit for each period that it lies in.
    pub fn divide(&self, (mut start, end): Span) -> impl Iterator<Item = (u8, Span)> {
        std::iter::from_fn(move || {
            let cuts = self.0.iter().flat_map(|period| [period.0, period.1]);
            let (since, until) = (start, cuts.filter(|&cut| cut > start).fold(end, i64::min));
            let bits = (0..).zip(self.0).map(|(bit, (start, end))| u8::from(start <= since && until <= end) << bit);
            start = until;
            (since < until).then(|| (bits.sum(), (since, until)))
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimeKey {
    /// The innermost region's, or `NONE`.
    pub path: u32,
    pub is_waiting: bool,
    pub(super) periods: u8,
}

impl TimeKey {
    pub fn is_in(&self, period: Period) -> bool {
        self.periods & 1 << period as u8 != 0
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SampleKey {
    pub path: u32,
    pub context: u32,
    /// The samples lie outside MPI calls and waits.
    pub is_work: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SampleTotal {
    pub count: u64,
    pub length: i64,
    /// For work: the length, and the waits for a processor that the samples also stand for.
    pub worked: i64,
}

impl SampleTotal {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.length = self.length.saturating_add(other.length);
        self.worked = self.worked.saturating_add(other.worked);
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    pub times: BTreeMap<TimeKey, i64>,
    pub samples: BTreeMap<SampleKey, SampleTotal>,
}

impl Usage {
    pub fn add(&mut self, other: &Self) {
        other.times.iter().for_each(|(&key, time)| *self.times.entry(key).or_default() += time);
        other.samples.iter().for_each(|(&key, &sum)| self.samples.entry(key).or_default().add(sum));
    }

    /// Copies the smaller of the two.
    pub fn absorb(&mut self, mut other: Self) {
        if other.times.len() + other.samples.len() > self.times.len() + self.samples.len() {
            std::mem::swap(self, &mut other);
        }
        self.add(&other);
    }

    pub fn time(&self, is_counted: impl Fn(&TimeKey) -> bool) -> i64 {
        self.times.iter().filter(|(key, _)| is_counted(key)).map(|(_, time)| time).sum()
    }

    /// Turns `time` of the first call path into waiting, and takes what that lacks from the second.
    pub(super) fn count_as_waiting(&mut self, paths: [u32; 2], mut time: i64) {
        for path in paths {
            let [first, end] = [false, true].map(|is_waiting| TimeKey { path, is_waiting, periods: 0 });
            for key in self.times.range(first..end).rev().map(|(&key, _)| key).collect::<Vec<_>>() {
                let moved = time.min(self.times[&key]);
                self.times.entry(key).and_modify(|own| *own -= moved);
                *self.times.entry(TimeKey { is_waiting: true, ..key }).or_default() += moved;
                time -= moved;
            }
        }
    }
}
