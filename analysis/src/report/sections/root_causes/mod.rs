//! The code whose extra time makes other ranks and threads wait, and what balancing it would gain.

mod cause;
mod from_delays;
mod from_pools;
mod work_times;

pub use cause::RootCause;

use crate::{
    analysis::Analysis,
    sampled::{Pool, Work},
    units::longest_first,
};

pub fn compute(analysis: &Analysis, work: &Work, pools: &[Pool]) -> Vec<RootCause> {
    let mut all = from_delays::find(analysis);
    all.extend(pools.iter().flat_map(|pool| from_pools::find(analysis, work, pool)));
    all.retain(|cause| cause.seconds > 0.0);
    longest_first(&mut all, |cause| cause.seconds);
    all
}
