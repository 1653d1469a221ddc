//! Chooses the samples that go into the profile, and adds them up by thread and stack.

use crate::trace::{SampleKind, SampleSum, Trace};
use rustc_hash::FxHashMap;
use std::ops::{Add, AddAssign};

/// A helper thread that does less than this share of its time would bury the profile under its waits.
const MIN_ACTIVE_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub samples: u64,
    /// Indexed by `SampleKind`.
    seconds: [f64; SampleKind::ALL.len()],
}

impl Sum {
    pub fn of(&self, kind: SampleKind) -> f64 {
        self.seconds[kind as usize]
    }

    pub fn seconds(&self) -> f64 {
        self.seconds.iter().sum()
    }
}

impl From<&SampleSum> for Sum {
    fn from(sample: &SampleSum) -> Self {
        Self {
            samples: sample.count,
            seconds: SampleKind::ALL.map(|kind| if kind == sample.kind { sample.seconds() } else { 0.0 }),
        }
    }
}

impl Add for Sum {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let seconds = std::array::from_fn(|kind| self.seconds[kind] + other.seconds[kind]);
        Self { samples: self.samples + other.samples, seconds }
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

pub struct Selection {
    /// Each location that has samples, with its sums by context.
    pub threads: Vec<(u32, FxHashMap<u32, Sum>)>,
}

impl Selection {
    pub fn new(trace: &Trace) -> Self {
        let threads = trace.selected().map(|(location, summary)| {
            let total = summary.samples.iter().fold(Sum::default(), |sum, sample| sum + sample.into());
            let is_active = trace.thread(location) == 0
                || total.seconds() - total.of(SampleKind::Waiting) >= MIN_ACTIVE_SHARE * total.seconds();
            let mut sums = FxHashMap::<u32, Sum>::default();
            for sample in summary.samples.iter().filter(|sample| is_active || sample.kind != SampleKind::Waiting) {
                *sums.entry(sample.context).or_default() += sample.into();
            }
            (location, sums)
        });
        Self { threads: threads.filter(|(_, sums)| !sums.is_empty()).collect() }
    }

    /// Each thread's sum for each context.
    pub fn all(&self) -> impl Iterator<Item = (u32, Sum)> {
        self.threads.iter().flat_map(|(_, sums)| sums).map(|(&context, &sum)| (context, sum))
    }
}
