//! Finds out which collective calls belong together when the recording began in the middle of the job.
//!
//! At that moment the members may have completed different numbers of collectives, so their calls are shifted against
//! each other. But no member leaves a call before the members whose data it needs have entered it. For barriers and
//! other all-to-all calls, exactly one shift must satisfy that. Where data flows one way only, the tightest such shift
//! is used, which is the true one if the receivers catch up with the senders at least once.

use crate::{
    input::Input,
    mpi::{
        observation::{Observation, SAMPLE},
        replay::{FirstCollective, FirstCollectives},
        resolve::{Comms, Local},
        survey::Survey,
    },
    tree::ProcessIndex,
};
use rustc_hash::FxHashMap;

const MAX_SHIFT: i64 = SAMPLE as i64;
/// A shift that this many calls confirm in each direction rules out those that calls confirm in one direction only.
const MIN_TIES: usize = 8;

/// Returns where each process's first collectives lie, or `None` if no communicator was in use before the recording.
pub fn align(input: &Input<'_>, surveys: &[Survey], comms: &Comms) -> Option<Vec<FirstCollectives>> {
    let (tree, skew) = (&input.tree, input.skew().cast_signed());
    let mut members: FxHashMap<_, Vec<(Local, &[Observation])>> = FxHashMap::default();
    for (process, survey) in (0..).map(ProcessIndex).zip(surveys) {
        for (&comm, observations) in &survey.observations {
            if let Some(membership) = comms.membership((process, comm)) {
                members.entry(membership.comm).or_default().push(((process, comm), observations));
            }
        }
    }
    let mut firsts = vec![FirstCollectives::default(); surveys.len()];
    for all in members.values() {
        // Prefer a root as the reference, because only a root exchanges data with every other member.
        let ties =
            |observations: &[Observation]| (observations.iter().any(Observation::is_at_root), observations.len());
        let &((leader, _), reference) = all.iter().max_by_key(|(_, observations)| ties(observations))?;
        let shift_of = |&((process, _), own): &(Local, &[Observation])| match tree.process(process).host
            == tree.process(leader).host
        {
            _ if process == leader => Some(0),
            is_here => shift(reference, own, if is_here { 0 } else { skew }),
        };
        let shifts: Option<Vec<i64>> = all.iter().map(shift_of).collect();
        let least = shifts.iter().flatten().copied().min().unwrap_or(0);
        for (nth, &((process, comm), _)) in (0..).zip(all) {
            let known =
                shifts.as_ref().map(|shifts| FirstCollective::Number((shifts[nth as usize] - least).cast_unsigned()));
            firsts[process.0].insert(comm, known.unwrap_or(FirstCollective::Unknown(nth)));
        }
    }
    (!members.is_empty()).then_some(firsts)
}

/// The index among the `reference` calls of a member's first call, if it can be determined. The member's clock may be
/// off by `skew`.
fn shift(reference: &[Observation], own: &[Observation], skew: i64) -> Option<i64> {
    let tied = |offsets| {
        (-MAX_SHIFT..=MAX_SHIFT).filter_map(move |shift| Some((shift, ties(reference, own, shift, offsets)?)))
    };
    let fitting = |offsets| tied(offsets).map(|(shift, _)| shift);
    // Both extremes of the clock offset must lead to the same shift.
    let agreed = |[one, other]: [Option<i64>; 2]| one.filter(|_| one == other);
    match (own.iter().any(|own| own.gives.is_some()), own.iter().any(|own| own.takes.is_some())) {
        (false, false) => None,
        (false, true) => agreed([-skew, skew].map(|offset| fitting((offset, offset)).next_back())),
        (true, false) => agreed([-skew, skew].map(|offset| fitting((offset, offset)).next())),
        (true, true) => {
            // The reference's first broadcast also fits a member's last one, however many barriers lie between them.
            let mut shifts: Vec<_> = tied((-skew, skew)).collect();
            let is_confirmed = shifts.iter().any(|&(_, ties)| ties >= MIN_TIES);
            shifts.retain(|&(_, ties)| ties > 0 || !is_confirmed);
            shifts.pop().filter(|_| shifts.is_empty()).map(|(shift, _)| shift)
        }
    }
}

/// If the calls are consistent under `shift`: in how many of them data flows in the direction that has fewer. `offsets`
/// bounds how far the reference's clock may be ahead.
fn ties(reference: &[Observation], own: &[Observation], shift: i64, mut offsets: (i64, i64)) -> Option<usize> {
    let mut pairs = reference.iter().skip(shift.max(0) as usize).zip(own.iter().skip((-shift).max(0) as usize));
    let (mut there, mut back) = (0, 0);
    let agree = |(one, other): (&Observation, &Observation)| {
        let difference = |(one, other): (u64, u64)| one.wrapping_sub(other).cast_signed();
        let (least, most) = (one.gives.zip(other.takes).map(difference), one.takes.zip(other.gives).map(difference));
        offsets = (offsets.0.max(least.unwrap_or(i64::MIN)), offsets.1.min(most.unwrap_or(i64::MAX)));
        (there, back) = (there + usize::from(least.is_some()), back + usize::from(most.is_some()));
        let has_same_size = one.bytes.zip(other.bytes).is_none_or(|(one, other)| one == other);
        one.operation == other.operation && one.root == other.root && has_same_size && offsets.0 <= offsets.1
    };
    (pairs.all(agree) && there + back > 0).then(|| there.min(back))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_otf2::{CollectiveOp, Root};

    #[test]
    fn a_recording_that_ends_between_a_broadcast_and_a_barrier_is_aligned() {
        let call = |is_root: bool, number: u64| {
            let (is_barrier, time) = (number % 2 == 1, 10 * number);
            Observation {
                operation: if is_barrier { CollectiveOp::BARRIER } else { CollectiveOp::BCAST },
                root: Root::NONE,
                bytes: None,
                gives: (is_barrier || is_root).then_some(time),
                takes: (is_barrier || !is_root).then_some(time + 5),
            }
        };
        let root: Vec<_> = (0..41).map(|number| call(true, number)).collect();
        let member: Vec<_> = (1..41).map(|number| call(false, number)).collect();
        assert_eq!(shift(&root, &member, 0), Some(1));
    }
}
