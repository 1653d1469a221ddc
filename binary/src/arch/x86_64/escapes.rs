//! Finds where a thread continues after it has left functions without returning from them: by an exception, `longjmp`,
//! a context switch or a tail call.

use super::{
    body::ProbePoint,
    decode::{destination, instructions_from, instructions_in},
    entry_points::NEARBY,
    instructions::{is_emulated, is_transparent, loads_stack_pointer, stack_change},
};
use crate::elf::{Base, Image};
use iced_x86::{FlowControl, Instruction};
use std::ops::Range;

/// `mov rax, 15; syscall`: the trampoline that a signal handler returns to.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// The branch targets of a function longer than this are not searched for.
const MAX_SEARCH_BYTES: u64 = 1 << 16;

fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

/// The last instructions of `longjmp`, the unwinder and similar functions, at which the new stack pointer has been
/// loaded. Each point's `words` lead to the stack pointer with which the thread continues.
pub fn landings(image: &Image<'_>, function: u64, levels_of_callees: u8) -> Vec<ProbePoint> {
    let code: Vec<_> =
        image.function_around(function).into_iter().flat_map(|all| instructions_in(image, all)).collect();
    let landing = |instruction: &Instruction| match instruction.flow_control() {
        FlowControl::Return => Some(ProbePoint { words: 1, ..ProbePoint::at_top(instruction)? }),
        FlowControl::IndirectBranch => ProbePoint::at_top(instruction),
        _ => None,
    };
    let own: Vec<_> = code.iter().skip_while(|next| !loads_stack_pointer(next)).filter_map(landing).collect();
    let Some(levels) = levels_of_callees.checked_sub(1).filter(|_| own.is_empty()) else { return own };
    let callees = code.iter().filter(|next| next.is_call_near() || next.is_jmp_near());
    callees.filter_map(|call| destination(image, call)).flat_map(|callee| landings(image, callee, levels)).collect()
}

/// A point for a cheap probe at or just after a return address. `None` if `address` does not look like a return address,
/// since a probe there could be unsafe.
pub fn continuation(image: &Image<'_>, address: u64) -> Option<ProbePoint> {
    let ends_call = |length| {
        let call = instructions_from(image, address.saturating_sub(length)).next();
        call.is_some_and(|call| is_call(&call) && call.next_ip() == address)
    };
    let function = image.function_around(address);
    let is_synthetic = image.bytes_from(address)?.starts_with(&SIGNAL_RETURN)
        || function.as_ref().is_some_and(|function| function.start == address);
    (is_synthetic || (2..=8).any(ends_call)).then_some(())?;

    // At or after a branch target, the probe would also be hit by code that has made no call.
    let function = function.filter(|function| !is_synthetic && function.end - function.start <= MAX_SEARCH_BYTES);
    let targets =
        function.into_iter().flat_map(|all| instructions_in(image, all)).map(|next| next.near_branch_target());
    let next_target = targets.filter(|&target| target > address).min().unwrap_or(u64::MAX);
    let (mut first, mut growth, code) = (None, 0, instructions_from(image, address).take(NEARBY));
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
