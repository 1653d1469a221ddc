//! Tells a change from noise, with one run on each side.
//!
//! Most functions of a program do not change between two runs. So the factor that they have in common is the machine's,
//! and their scatter around it is the noise.

use super::run::{Time, Times};

/// A change must be this many standard deviations.
const DEVIATIONS: f64 = 3.0;
/// The least noise, as a share of a function's time. MPI's transfers depend on where ranks and pages are placed.
const MIN_NOISE: f64 = 0.02;
const MPI_NOISE: f64 = 0.15;
/// A function says something about the machine if it has this share of the time, and so many others do too.
const MIN_SHARE: f64 = 0.02;
const MIN_FUNCTIONS: usize = 3;
/// A larger common factor is not taken for the machine's.
const MAX_DRIFT: f64 = 1.3;
/// Turns the median absolute deviation of a normal distribution into its standard deviation.
const PER_MEDIAN: f64 = 1.48;

pub struct Noise {
    /// How many times longer the unchanged functions take, summed over all threads.
    pub factor: f64,
    share: f64,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

impl Noise {
    /// With `more_ranks` times as many ranks, the work is either the same or grows as much, whichever fits better.
    pub fn between(before: &Times, after: &Times, more_ranks: f64) -> Self {
        let running = |time: &Time| if time.is_mpi { 0.0 } else { time.seconds - time.asleep };
        let [least_before, least_after] = [before, after].map(|all| MIN_SHARE * all.values().map(running).sum::<f64>());
        let pairs = before.iter().filter_map(|(name, time)| Some((running(time), running(after.get(name)?))));
        let logs: Vec<_> = pairs
            .filter(|&(one, other)| one > least_before && other > least_after)
            .map(|(one, other)| (other / one).ln())
            .collect();
        let least = logs.iter().copied().reduce(f64::min).unwrap_or(0.0);
        let work = if (least - more_ranks.ln()).abs() < least.abs() { more_ranks } else { 1.0 };
        if logs.len() < MIN_FUNCTIONS {
            return Self { factor: work, share: MIN_NOISE };
        }
        let common = median(logs.clone());
        if (common - work.ln()).abs() > MAX_DRIFT.ln() {
            return Self { factor: work, share: MIN_NOISE };
        }
        let scatter = PER_MEDIAN * median(logs.iter().map(|log| (log - common).abs()).collect());
        Self { factor: common.exp(), share: scatter.clamp(MIN_NOISE, MAX_DRIFT.ln() / DEVIATIONS) }
    }

    /// How much longer a function takes than the common factor explains, and the least that would count as a change.
    pub fn change(&self, before: Time, after: Time) -> (f64, f64) {
        // A sleep takes as long on a slow machine, so any factor between the two is expected of it.
        let expected = |factor: f64| self.factor * (before.seconds - before.asleep) + factor * before.asleep;
        let expected = after.seconds.clamp(expected(self.factor.min(1.0)), expected(self.factor.max(1.0)));
        let share = if before.is_mpi || after.is_mpi { MPI_NOISE } else { self.share };
        let variance =
            self.factor.powi(2) * before.variance + after.variance + (share * expected.max(after.seconds)).powi(2);
        (after.seconds - expected, DEVIATIONS * variance.sqrt())
    }
}
