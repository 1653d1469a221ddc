//! The code whose extra time makes other ranks and threads wait, and what balancing it would gain.

mod cause;
mod from_delays;
mod from_pools;
mod work_times;

pub use cause::{GpuPart, RootCause};

use crate::{
    analysis::Analysis,
    sampled::{Pool, Work},
    units::longest_first,
};
use rustc_hash::FxHashSet;

pub fn compute(analysis: &Analysis, work: &Work, pools: &[Pool]) -> Vec<RootCause> {
    let mut all = from_delays::find(analysis);
    // Where the messages show a worker's delay exactly, the samples' estimate of it is not needed.
    let exact: FxHashSet<_> = all.iter().map(|cause| (cause.rank, cause.thread, cause.code.node)).collect();
    let sampled = pools.iter().flat_map(|pool| from_pools::find(analysis, work, pool));
    all.extend(sampled.filter(|cause| !exact.contains(&(cause.rank, cause.thread, cause.code.node))));
    all.retain(|cause| cause.seconds > 0.0);
    longest_first(&mut all, |cause| cause.seconds);
    all
}
