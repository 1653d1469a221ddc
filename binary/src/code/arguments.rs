//! Finds where a function's argument can still be read while the function is running: in a copy that the callee or its
//! caller has kept. `rtrace attach` needs this for a thread that is already blocked inside an MPI call.

use super::{
    body::{Body, CodeContext},
    linking::linked_callee,
};
use crate::{
    arch::{ValueLocation, calls_before, clobbers, copies, falls_through, is_call, is_padding},
    elf::Image,
};
use std::collections::BTreeSet;

/// The name of the function that the call before a return address reaches through the PLT or the GOT.
pub fn called_before<'a>(image: &Image<'a>, return_address: u64) -> Option<&'a str> {
    calls_before(image, return_address).find_map(|call| linked_callee(image, &call))
}

/// The function that contains `address`, and the index of the instruction there.
fn locate(image: &Image<'_>, address: u64) -> Option<(Body, usize)> {
    let body = Body::of(image, image.function_around(address)?.start, 0, &CodeContext::default()).ok()?;
    let at = body.code.partition_point(|instruction| instruction.ip() <= address).checked_sub(1)?;
    Some((body, at))
}

/// The locations that have a value on every path from the function's start to `address`, if it starts out in `first`.
pub fn copies_in_callee(
    image: &Image<'_>,
    address: u64,
    first: BTreeSet<ValueLocation>,
) -> Option<BTreeSet<ValueLocation>> {
    let (body, goal) = locate(image, address)?;
    let entry = body.index(body.entry)?;
    // These instructions are reached only through a jump table, so no location is known to have the value there.
    let is_table_target = |&at: &usize| {
        let (here, before) = (&body.code[at], &body.code[at - 1]);
        body.has_tables
            && !is_padding(here)
            && (!falls_through(before) || is_padding(before))
            && !body.branches.contains_key(&here.ip())
    };
    let mut pending: Vec<_> = (1..body.code.len()).filter(is_table_target).map(|at| (at, BTreeSet::new())).collect();
    pending.push((entry, first));
    let mut known: Vec<Option<BTreeSet<ValueLocation>>> = vec![None; body.code.len()];
    while let Some((at, arriving)) = pending.pop() {
        let mut places = known[at].as_ref().map_or(arriving.clone(), |before| before & &arriving);
        if known[at].replace(places.clone()).as_ref() == Some(&places) {
            continue;
        }
        let instruction = &body.code[at];
        let top = body.top_at(instruction);
        let copied = copies(instruction, top).map(|copy| copy.filter(|(_, from)| places.contains(from)));
        places.retain(|&place| !clobbers(instruction, top, place));
        places.extend(copied.into_iter().flatten().map(|(to, _)| to));
        let next = [
            falls_through(instruction).then(|| instruction.next_ip()),
            (!is_call(instruction)).then(|| instruction.near_branch_target()),
        ];
        pending.extend(next.into_iter().flatten().filter_map(|next| Some((body.index(next)?, places.clone()))));
    }
    known[goal].take()
}

/// Traces an argument's register backwards from the call at `address`, to a constant or to a location that the call
/// preserves.
pub fn argument_in_caller(image: &Image<'_>, address: u64, position: u8) -> Option<ValueLocation> {
    let (body, call) = locate(image, address)?;
    let mut place = Some(ValueLocation::of_argument(position)).filter(|it| matches!(it, ValueLocation::Register(_)))?;
    for at in (0..call).rev() {
        let instruction = &body.code[at];
        (!body.branches.contains_key(&instruction.next_ip()) && falls_through(instruction)).then_some(())?;
        let top = body.top_at(instruction);
        if clobbers(instruction, top, place) {
            place = copies(instruction, top).into_iter().flatten().find(|&(to, _)| to == place)?.1;
            // Another thread may have changed the program's own object in the meantime.
            (!matches!(place, ValueLocation::Field(..))).then_some(())?;
            if place.outlives_calls()
                && !body.code[at + 1..call].iter().any(|later| clobbers(later, body.top_at(later), place))
            {
                return Some(place);
            }
        }
    }
    None
}
