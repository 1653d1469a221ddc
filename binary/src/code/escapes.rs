//! Finds where a thread continues after it has left functions without returning from them: by an exception, `longjmp`,
//! a context switch or a tail call.

use super::{body::ProbePoint, entry_points::NEARBY, linking::destination};
use crate::{
    abi::{RETURN_ADDRESS_BYTES, SIGNAL_RETURN},
    arch::{
        FlowControl, calls_before, instructions_from, instructions_in, is_call, is_direct, is_emulated, is_transparent,
        loads_stack_pointer, stack_change,
    },
    elf::{Base, Image},
};
use std::ops::Range;

/// A probe reports the word below a frame's top, whether or not a call has pushed the return address there. With this
/// many bytes added, it reports the stack pointer.
const TO_STACK_POINTER: i64 = size_of::<u64>() as i64 - RETURN_ADDRESS_BYTES as i64;
/// The branch targets of a function longer than this are not searched for.
const MAX_SEARCH_BYTES: u64 = 1 << 16;

/// The last instructions of `longjmp`, the unwinder and similar functions, at which the new stack pointer has been
/// loaded. Each point's `words` lead to the stack pointer with which the thread continues.
pub fn landings(image: &Image<'_>, function: u64, levels_of_callees: u8) -> Vec<ProbePoint> {
    let code: Vec<_> =
        image.function_around(function).into_iter().flat_map(|all| instructions_in(image, all)).collect();
    let landing = |at: usize| {
        let point = match code[at].flow_control() {
            FlowControl::Return => ProbePoint::for_return(&code[at], code[..at].last())?,
            FlowControl::IndirectBranch => return ProbePoint::new(&code[at], (Base::StackPointer, TO_STACK_POINTER)),
            _ => return None,
        };
        Some(ProbePoint { words: point.words.checked_add(1)?, ..point })
    };
    let own: Vec<_> = (0..code.len()).skip_while(|&at| !loads_stack_pointer(&code[at])).filter_map(landing).collect();
    let Some(levels) = levels_of_callees.checked_sub(1).filter(|_| own.is_empty()) else { return own };
    let callees = code.iter().filter(|next| is_direct(next) && next.flow_control() != FlowControl::ConditionalBranch);
    callees.filter_map(|call| destination(image, call)).flat_map(|callee| landings(image, callee, levels)).collect()
}

/// A point for a cheap probe at or just after a return address. `None` if `address` does not look like a return address,
/// since a probe there could be unsafe.
pub fn continuation(image: &Image<'_>, address: u64) -> Option<ProbePoint> {
    let function = image.function_around(address);
    let is_synthetic = image.bytes_from(address)?.starts_with(SIGNAL_RETURN)
        || function.as_ref().is_some_and(|function| function.start == address);
    (is_synthetic || calls_before(image, address).next().is_some()).then_some(())?;

    // At or after a branch target, the probe would also be hit by code that has made no call.
    let function = function.filter(|function| !is_synthetic && function.end - function.start <= MAX_SEARCH_BYTES);
    let targets =
        function.into_iter().flat_map(|all| instructions_in(image, all)).map(|next| next.near_branch_target());
    let next_target = targets.filter(|&target| target > address).min().unwrap_or(u64::MAX);
    let (mut first, mut growth, code) = (None, TO_STACK_POINTER, instructions_from(image, address).take(NEARBY));
    for instruction in code.take_while(|next| next.ip() < next_target) {
        // The caller may be making room for the arguments of its next call.
        let here = ProbePoint::new(&instruction, (Base::StackPointer, i64::max(growth, 0)));
        if is_emulated(&instruction) {
            return here.or(first);
        }
        first = first.or(here);
        let continues =
            instruction.flow_control() == FlowControl::Next && (is_transparent(&instruction, true) || first.is_none());
        let Some(change) = stack_change(&instruction).filter(|_| continues) else { break };
        growth -= change;
    }
    first
}

/// The return address of each call in a function.
pub fn return_addresses(image: &Image<'_>, function: Range<u64>) -> impl Iterator<Item = u64> {
    instructions_in(image, function).filter(is_call).map(|call| call.next_ip())
}
