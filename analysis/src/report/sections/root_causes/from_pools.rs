//! The root causes of the waits in pools of threads or processes.

use super::cause::{Code, RootCause};
use crate::{
    activities::UNTRACED,
    analysis::Analysis,
    report::Place,
    sampled::{Pool, Work},
    trace::NONE,
    units::{ratio, seconds},
};

/// Workers never start and end at quite the same time, and these waits are only sampled. A smaller share of the pool's
/// time is noise.
const MIN_SHARE: f64 = 0.05;
/// A function is a cause if it takes this share of the run longer on one worker than on the others.
const MIN_EXTRA_SHARE: f64 = 0.05;

pub fn find(Analysis { trace, tree, .. }: &Analysis, work: &Work, pool: &Pool) -> Vec<RootCause> {
    let (run, size) = (seconds(trace.end - trace.start), pool.members.len() as f64);
    if pool.members.iter().map(|member| member.seconds).sum::<f64>() < MIN_SHARE * run {
        return vec![];
    }
    let time_in = |location: u32, node: u32| {
        let own = work.0[location as usize].iter();
        own.filter(|sample| tree.outwards(sample.node).any(|outer| outer == node))
            .map(|sample| sample.seconds)
            .sum::<f64>()
    };
    let mut all = vec![];
    let members = pool.members.iter().map(|member| (member, (1.0 - member.excess.tracer_share()) * member.seconds));
    for (member, caused) in members.filter(|&(_, caused)| caused >= MIN_SHARE * run) {
        for culprit in member.excess.culprits(tree).into_iter().filter(|culprit| culprit.node != NONE) {
            let own = time_in(member.location, culprit.node);
            let sum: f64 = pool.members.iter().map(|other| time_in(other.location, culprit.node)).sum();
            let code = Code { activity: UNTRACED, node: culprit.node, next_call: NONE };
            let cause = RootCause::new(trace, tree, member.location, code, culprit.hottest);
            all.push(RootCause {
                seconds: culprit.share * caused,
                direct_seconds: culprit.share * caused,
                extra_seconds: own - ratio(sum - own, size - 1.0),
                gain_seconds: (own - sum / size).max(0.0),
                place: Place::new(trace, Some(member.location), member.worst.1),
                ..cause.waited_for_in(trace, tree, member.master_context)
            });
        }
    }
    all.retain(|cause| cause.extra_seconds >= MIN_EXTRA_SHARE * run);
    all
}
