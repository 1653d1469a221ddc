//! Works out which collective calls belong together where the recording began in the middle of the job.
//!
//! Some members may have been in a collective already, or past it. But in a barrier, and in any call in which all need
//! the data of all, there is a moment when every member is inside. Only one shift of the calls may make that so.

use crate::{
    replay::{Collective, First, Firsts, LocalComm},
    resolve::{Comms, Local},
    survey::Survey,
    tree::ProcessIndex,
};
use rtrace_otf2::{CollectiveOp, Root};
use rustc_hash::FxHashMap;

/// So many of each communicator's first collectives are compared.
pub const SAMPLE: usize = 2048;
const MAX_SHIFT: i64 = 256;

#[derive(Clone, Copy)]
pub struct Sighting {
    operation: CollectiveOp,
    root: Root,
    /// If every member must be inside at once.
    span: Option<(u64, u64)>,
}

impl Sighting {
    pub fn new(collective: &Collective, enter: u64, leave: u64) -> Self {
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
pub fn align(surveys: &[Survey], comms: &Comms) -> Option<Vec<Firsts>> {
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
        let reference = all.iter().map(|&(_, sightings)| sightings).max_by_key(|sightings| sightings.len())?;
        let shift_of = |own: &[Sighting]| if std::ptr::eq(own, reference) { Some(0) } else { shift(reference, own) };
        let shifts: Option<Vec<i64>> = all.iter().map(|&(_, own)| shift_of(own)).collect();
        let least = shifts.iter().flatten().copied().min().unwrap_or(0);
        for (nth, &((process, comm), _)) in (0..).zip(all) {
            let known = shifts.as_ref().map(|shifts| First::Number((shifts[nth as usize] - least).cast_unsigned()));
            firsts[process.0].insert(comm, known.unwrap_or(First::Unknown(nth)));
        }
    }
    (!members.is_empty()).then_some(firsts)
}

/// The place among the `reference`'s calls of a member's first, if exactly one fits.
fn shift(reference: &[Sighting], own: &[Sighting]) -> Option<i64> {
    let fits = |&shift: &i64| {
        let pairs = || reference.iter().skip(shift.max(0) as usize).zip(own.iter().skip((-shift).max(0) as usize));
        let agree = |(one, other): (&Sighting, &Sighting)| {
            let meet = one.span.zip(other.span).is_none_or(|(one, other)| one.0.max(other.0) <= one.1.min(other.1));
            one.operation == other.operation && one.root == other.root && meet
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
