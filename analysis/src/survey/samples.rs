//! Sums up a location's samples, and keeps a limited number of them in time order.

use crate::trace::{Definitions, Sample, SampleKind, SampleSum};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// Only pools need single samples, and a pool has two workers that are no ranks.
pub fn most_kept(definitions: &Definitions) -> usize {
    const IN_ALL: usize = 1 << 19;
    let (locations, ranks) =
        (definitions.locations.len(), definitions.processes.iter().filter(|it| it.is_rank).count());
    if locations < ranks + 2 { 0 } else { (IN_ALL / locations).clamp(128, 1 << 14) }
}

#[derive(Default)]
pub struct Samples {
    pub sums: IndexMap<(u32, u32, SampleKind), SampleSum, FxBuildHasher>,
    pub thinned: Vec<Sample>,
    /// The function of the previous sample.
    function: Option<u32>,
    /// How often the list has been halved, and how many samples its last entry still takes.
    halvings: u32,
    room: u64,
}

impl Samples {
    /// `function` is the one that the sample counts for in a comparison of runs.
    pub fn add(&mut self, sample: Sample, function: u32, most_kept: usize) {
        let Sample { path, context, kind, length, .. } = sample;
        let blank = SampleSum { path, context, kind, count: 0, length: 0, variance: 0.0 };
        let sum = self.sums.entry((path, context, kind)).or_insert(blank);
        (sum.count, sum.length) = (sum.count + 1, sum.length + length);
        if self.function.replace(function) != Some(function) {
            sum.variance += sample.seconds().powi(2);
        }
        if most_kept > 0 {
            self.keep(sample, most_kept);
        }
    }

    fn keep(&mut self, sample: Sample, most_kept: usize) {
        if let Some(last) = self.thinned.last_mut().filter(|_| self.room > 0) {
            (*last, self.room) = (merged(*last, sample), self.room - 1);
            return;
        }
        if self.thinned.len() >= most_kept {
            self.thinned = self.thinned.chunks(2).filter_map(|pair| pair.iter().copied().reduce(merged)).collect();
            self.halvings += 1;
        }
        self.thinned.push(sample);
        self.room = (1 << self.halvings) - 1;
    }
}

/// Either sample stands for both, with a chance in proportion to its length. The time's low digits are the dice.
fn merged(earlier: Sample, later: Sample) -> Sample {
    let length = earlier.length + later.length;
    let roll = (later.time.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 11) as f64 / (1u64 << 53) as f64;
    Sample { time: later.time, length, ..if roll * (length as f64) < earlier.length as f64 { earlier } else { later } }
}
