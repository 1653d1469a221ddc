//! Finds where a function keeps values in its stack frame, so that a probe can read them after the function has
//! returned.

use super::{
    decode::{instructions_from, linked_callee},
    instructions::stack_change,
};
use crate::{
    abi::RETURN_ADDRESS_BYTES,
    elf::{Base, Image, Rule},
};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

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
                FlowControl::IndirectCall if is_through_table(&next) => calls.push(TableCall {
                    offset_in_table: next.memory_displacement32(),
                    frame_bytes: frame_bytes.try_into().ok()?,
                }),
                FlowControl::Call | FlowControl::IndirectCall => {}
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

fn is_through_table(call: &Instruction) -> bool {
    call.op0_kind() == OpKind::Memory && !call.is_ip_rel_memory_operand() && call.memory_index() == Register::None
}

/// Finds the local variable whose address `function` passes to `callee` as the second argument. Returns its distance
/// below the top of the frame.
pub fn variable_passed_to(image: &Image<'_>, function: u64, callee: &str) -> Option<u32> {
    let (code, rules) = (image.function_around(function)?, image.rules(function)?);
    let mut offsets = FxHashMap::<Register, i64>::default();
    for next in instructions_from(image, function).take_while(|next| code.contains(&next.ip())) {
        if linked_callee(image, &next) == Some(callee) && next.mnemonic() == Mnemonic::Call {
            let (Base::FramePointer, top) = Rule::at(&rules, next.ip())?.top? else { return None };
            return (i64::from(top) - offsets.get(&Register::RSI)?).try_into().ok();
        }
        let offset = match next.mnemonic() {
            Mnemonic::Lea if next.memory_base() == Register::RBP && next.memory_index() == Register::None => {
                Some(next.memory_displacement64().cast_signed())
            }
            Mnemonic::Mov => offsets.get(&next.op1_register()).copied(),
            Mnemonic::Test | Mnemonic::Cmp | Mnemonic::Push => continue,
            _ => None,
        };
        let target = next.op0_register().full_register();
        offsets.remove(&target);
        offsets.extend(offset.filter(|_| target != Register::None).map(|offset| (target, offset)));
    }
    None
}
