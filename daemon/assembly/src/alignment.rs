//! Works out which collective calls belong together where the recording began in the middle of the job.
//!
//! Some members may have been in a collective already, or past it. But in a barrier, and in any call in which all need
//! the data of all, there is a moment when every member is inside. Only one shift of the calls may make that so.

use crate::{
    clock::ATTACHED_SKEW,
    replay::{Collective, First, Firsts, LocalComm},
    resolve::{Comms, Local},
    survey::Survey,
    tree::{ProcessIndex, Tree},
};
use rtrace_otf2::{CollectiveOp, Root};
use rustc_hash::FxHashMap;

/// So many of each communicator's first collectives are compared.
pub const SAMPLE: usize = 2048;
const MAX_SHIFT: i64 = SAMPLE as i64;

#[derive(Clone, Copy)]
pub struct Sighting {
    operation: CollectiveOp,
    root: Root,
    /// By the wall clock, if every member must be inside at once.
    span: Option<(u64, u64)>,
}

impl Sighting {
    pub fn new(collective: &Collective, [enter, leave]: [u64; 2]) -> Self {
        use CollectiveOp as Op;
        let needs_all = match collective.operation {
            Op::BARRIER | Op::CREATE => true,
            Op::ALLREDUCE | Op::ALLGATHER | Op::ALLTOALL => collective.bytes.is_some_and(|(sent, _)| sent > 0),
            _ => false,
        };
        let span = (needs_all && collective.request.is_none()).then_some((enter, leave));
        Self { operation: collective.operation, root: collective.root, span }
    }
}

/// For each process. `None` if no communicator was in use before.
pub fn align(tree: &Tree, surveys: &[Survey], comms: &Comms) -> Option<Vec<Firsts>> {
    let mut members: FxHashMap<_, Vec<(Local, &[Sighting])>> = FxHashMap::default();
    for (process, survey) in (0..).map(ProcessIndex).zip(surveys) {
        for (&comm, sightings) in &survey.sightings {
            if let Some(seat) = comms.seat((process, comm)) {
                members.entry(seat.comm).or_default().push(((process, comm), sightings));
            }
        }
    }
    let mut firsts = vec![Firsts::default(); surveys.len()];
    for all in members.values() {
        let &((leader, _), reference) = all.iter().max_by_key(|(_, sightings)| sightings.len())?;
        let shift_of = |&((process, _), own): &(Local, &[Sighting])| match tree.process(process).host
            == tree.process(leader).host
        {
            _ if process == leader => Some(0),
            is_here => shift(reference, own, if is_here { 0 } else { ATTACHED_SKEW.cast_signed() }),
        };
        let shifts: Option<Vec<i64>> = all.iter().map(shift_of).collect();
        let least = shifts.iter().flatten().copied().min().unwrap_or(0);
        for (nth, &((process, comm), _)) in (0..).zip(all) {
            let known = shifts.as_ref().map(|shifts| First::Number((shifts[nth as usize] - least).cast_unsigned()));
            firsts[process.0].insert(comm, known.unwrap_or(First::Unknown(nth)));
        }
    }
    (!members.is_empty()).then_some(firsts)
}

/// The place among the `reference`'s calls of a member's first, if exactly one fits. Its clock may be off by `skew`.
fn shift(reference: &[Sighting], own: &[Sighting], skew: i64) -> Option<i64> {
    own.iter().find(|sighting| sighting.span.is_some())?;
    let fits = |&shift: &i64| {
        let pairs = || reference.iter().skip(shift.max(0) as usize).zip(own.iter().skip((-shift).max(0) as usize));
        let mut offsets = (-skew, skew);
        let agree = |(one, other): (&Sighting, &Sighting)| {
            if let Some((one, other)) = one.span.zip(other.span) {
                let [least, most] = [one.0.wrapping_sub(other.1), one.1.wrapping_sub(other.0)].map(u64::cast_signed);
                offsets = (offsets.0.max(least), offsets.1.min(most));
            }
            one.operation == other.operation && one.root == other.root && offsets.0 <= offsets.1
        };
        pairs().all(agree) && pairs().any(|(one, other)| one.span.is_some() && other.span.is_some())
    };
    let mut shifts = (-MAX_SHIFT..=MAX_SHIFT).filter(fits);
    shifts.next().filter(|_| shifts.next().is_none())
}

/// The collectives that came before a member's first are not seen by all.
pub fn unseen(firsts: &Firsts) -> impl Iterator<Item = (LocalComm, u64)> {
    firsts.iter().flat_map(|(&comm, first)| {
        (0..if let First::Number(first) = *first { first } else { 0 }).map(move |number| (comm, number))
    })
}
