//! The code whose extra time makes other ranks and threads wait, and what balancing it would gain.

mod cause;
mod from_delays;
mod from_pools;
mod work_times;

pub use cause::RootCause;

use super::sampling::Sampling;
use crate::{analysis::Analysis, units::longest_first};

pub fn compute(analysis: &Analysis, sampling: &Sampling<'_>) -> Vec<RootCause> {
    let mut all = from_delays::find(analysis, sampling);
    all.extend(from_pools::find(&analysis.trace, sampling));
    all.retain(|cause| cause.seconds > 0.0);
    longest_first(&mut all, |cause| cause.seconds);
    all
}
