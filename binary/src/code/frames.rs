//! Finds where a function keeps values in its stack frame, so that a probe can read them after the function has
//! returned.

use super::linking::linked_callee;
use crate::{
    abi::{ARGUMENT_REGISTERS, RETURN_ADDRESS_BYTES},
    arch::{FlowControl, instructions_from, instructions_in, is_call, offset_in_table, stack_change, sum_in},
    elf::{Base, Image, Rule},
};
use rustc_hash::FxHashSet;

/// An indirect call through a table of function pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TableCall {
    pub offset_in_table: u32,
    /// The size of the caller's frame at the call, including its return address.
    pub frame_bytes: u32,
}

/// `None` unless all the function's calls through a table have the same offset and frame size.
pub fn only_table_call(image: &Image<'_>, function: u64) -> Option<TableCall> {
    let (code, mut seen) = (image.function_around(function)?, FxHashSet::default());
    let (mut pending, mut calls) = (vec![(function, i64::from(RETURN_ADDRESS_BYTES))], vec![]);
    while let Some((start, mut frame_bytes)) = pending.pop() {
        for next in instructions_from(image, start).take_while(|next| code.contains(&next.ip())) {
            if !seen.insert(next.ip()) {
                break;
            }
            match next.flow_control() {
                FlowControl::Next => match stack_change(&next) {
                    Some(change) => frame_bytes -= change,
                    None => break,
                },
                FlowControl::Call | FlowControl::IndirectCall => {
                    if let Some(offset_in_table) = offset_in_table(&next) {
                        calls.push(TableCall { offset_in_table, frame_bytes: frame_bytes.try_into().ok()? });
                    }
                }
                FlowControl::ConditionalBranch => pending.push((next.near_branch_target(), frame_bytes)),
                FlowControl::UnconditionalBranch => {
                    pending.push((next.near_branch_target(), frame_bytes));
                    break;
                }
                _ => break,
            }
        }
    }
    calls.dedup();
    calls.pop().filter(|_| calls.is_empty())
}

/// Finds the local variable whose address `function` passes to `callee` as the second argument. Returns its distance
/// below the top of the frame.
pub fn variable_passed_to(image: &Image<'_>, function: u64, callee: &str) -> Option<u32> {
    let code: Vec<_> = instructions_in(image, function..image.function_around(function)?.end).collect();
    let call = code.iter().position(|next| is_call(next) && linked_callee(image, next) == Some(callee))?;
    let (Base::FramePointer, top) = Rule::at(&image.rules(function)?, code[call].ip())?.top? else { return None };
    let (mut register, mut distance) = (ARGUMENT_REGISTERS[1], i64::from(top));
    for instruction in code[..call].iter().rev() {
        let (source, added) = sum_in(instruction, register)?;
        (register, distance) = (source, distance.checked_sub(added)?);
        if register == Base::FramePointer.register() {
            return distance.try_into().ok();
        }
    }
    None
}
