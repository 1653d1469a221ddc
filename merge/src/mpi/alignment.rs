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
    let fitting = |offsets| (-MAX_SHIFT..=MAX_SHIFT).filter(move |&shift| fits(reference, own, shift, offsets));
    // Both extremes of the clock offset must lead to the same shift.
    let agreed = |[one, other]: [Option<i64>; 2]| one.filter(|_| one == other);
    match (own.iter().any(|own| own.gives.is_some()), own.iter().any(|own| own.takes.is_some())) {
        (false, false) => None,
        (false, true) => agreed([-skew, skew].map(|offset| fitting((offset, offset)).next_back())),
        (true, false) => agreed([-skew, skew].map(|offset| fitting((offset, offset)).next())),
        (true, true) => {
            let mut shifts = fitting((-skew, skew));
            shifts.next().filter(|_| shifts.next().is_none())
        }
    }
}

/// Whether the calls are consistent under `shift`. `offsets` bounds how far the reference's clock may be ahead.
fn fits(reference: &[Observation], own: &[Observation], shift: i64, mut offsets: (i64, i64)) -> bool {
    let mut pairs = reference.iter().skip(shift.max(0) as usize).zip(own.iter().skip((-shift).max(0) as usize));
    let mut is_tied = false;
    let agree = |(one, other): (&Observation, &Observation)| {
        let difference = |(one, other): (u64, u64)| one.wrapping_sub(other).cast_signed();
        let (least, most) = (one.gives.zip(other.takes).map(difference), one.takes.zip(other.gives).map(difference));
        offsets = (offsets.0.max(least.unwrap_or(i64::MIN)), offsets.1.min(most.unwrap_or(i64::MAX)));
        is_tied |= least.or(most).is_some();
        let has_same_size = one.bytes.zip(other.bytes).is_none_or(|(one, other)| one == other);
        one.operation == other.operation && one.root == other.root && has_same_size && offsets.0 <= offsets.1
    };
    pairs.all(agree) && is_tied
}
