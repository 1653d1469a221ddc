//! Works out which collective calls belong together where the recording began in the middle of the job.
//!
//! Some members may have been in a collective already, or past it. But no member leaves a call before those whose data
//! it needs have entered it. In a barrier, and in any call in which all need the data of all, only one shift of the calls
//! may make that so. Where data flows one way only, the shift is the tightest that does, which is the true one if the
//! receivers catch up with the senders at least once.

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
    /// What each member of a broadcast, or each but the root of a reduction, must agree on.
    bytes: Option<u64>,
    /// By the wall clock: its entry if others need its data, and its end if it needs theirs.
    gives: Option<u64>,
    takes: Option<u64>,
}

impl Sighting {
    pub fn new(collective: &Collective, [enter, leave]: [u64; 2]) -> Self {
        use CollectiveOp as Op;
        let (sent, received) = collective.bytes.filter(|_| collective.request.is_none()).unwrap_or_default();
        let (gives, takes) = match collective.operation {
            Op::BARRIER | Op::CREATE => (collective.request.is_none(), collective.request.is_none()),
            Op::ALLREDUCE | Op::ALLGATHER | Op::ALLTOALL => (sent > 0, sent > 0),
            // The root's own share is in both figures.
            Op::BCAST | Op::SCATTER => (sent > 0, sent == 0 && received > 0),
            Op::REDUCE | Op::GATHER => (received == 0 && sent > 0, received > 0),
            _ => (false, false),
        };
        let bytes = match collective.operation {
            Op::BCAST => received,
            Op::REDUCE => sent,
            _ => 0,
        };
        let (bytes, gives, takes) = ((bytes > 0).then_some(bytes), gives.then_some(enter), takes.then_some(leave));
        Self { operation: collective.operation, root: collective.root, bytes, gives, takes }
    }

    fn is_at_root(&self) -> bool {
        let is_spread = matches!(self.operation, CollectiveOp::BCAST | CollectiveOp::SCATTER);
        self.root != Root::NONE && if is_spread { self.gives } else { self.takes }.is_some()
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
        // Only a root is tied to every other member.
        let ties = |sightings: &[Sighting]| (sightings.iter().any(Sighting::is_at_root), sightings.len());
        let &((leader, _), reference) = all.iter().max_by_key(|(_, sightings)| ties(sightings))?;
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

/// The place among the `reference`'s calls of a member's first, if that is known. Its clock may be off by `skew`.
fn shift(reference: &[Sighting], own: &[Sighting], skew: i64) -> Option<i64> {
    let fitting = |offsets| (-MAX_SHIFT..=MAX_SHIFT).filter(move |&shift| fits(reference, own, shift, offsets));
    // Whatever the clock's offset is, it must lead to the same shift.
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

/// `offsets` are the least and the most that the reference's clock may be ahead.
fn fits(reference: &[Sighting], own: &[Sighting], shift: i64, mut offsets: (i64, i64)) -> bool {
    let mut pairs = reference.iter().skip(shift.max(0) as usize).zip(own.iter().skip((-shift).max(0) as usize));
    let mut is_tied = false;
    let agree = |(one, other): (&Sighting, &Sighting)| {
        let difference = |(one, other): (u64, u64)| one.wrapping_sub(other).cast_signed();
        let (least, most) = (one.gives.zip(other.takes).map(difference), one.takes.zip(other.gives).map(difference));
        offsets = (offsets.0.max(least.unwrap_or(i64::MIN)), offsets.1.min(most.unwrap_or(i64::MAX)));
        is_tied |= least.or(most).is_some();
        let has_same_size = one.bytes.zip(other.bytes).is_none_or(|(one, other)| one == other);
        one.operation == other.operation && one.root == other.root && has_same_size && offsets.0 <= offsets.1
    };
    pairs.all(agree) && is_tied
}

/// The collectives that came before a member's first are not seen by all.
pub fn unseen(firsts: &Firsts) -> impl Iterator<Item = (LocalComm, u64)> {
    firsts.iter().flat_map(|(&comm, first)| {
        (0..if let First::Number(first) = *first { first } else { 0 }).map(move |number| (comm, number))
    })
}
