//! What instructions do to the stack.

use super::{
    decode::{FlowControl, Instruction, instructions_from},
    encoding::{FRAME_POINTER, LINK, Operation, STACK_POINTER, XPACLRI},
};
use crate::elf::{AT_TOP, Base, Image, Rule};
use std::ops::Range;

/// How far into a function its prologue is looked for.
const MAX_PROLOGUE_INSTRUCTIONS: usize = 200;

/// What the instruction adds to the stack pointer; `None` if that is not a constant.
pub fn stack_change(instruction: &Instruction) -> Option<i64> {
    match instruction.operation {
        _ if !instruction.writes(STACK_POINTER) => Some(0),
        Operation::Add { from: STACK_POINTER, value, .. } => Some(value),
        Operation::Load(access) | Operation::Store(access) => Some(access.step),
        _ => None,
    }
}

/// Given a stack address relative to the registers after the instruction, returns it relative to those before.
pub fn place_before(instruction: &Instruction, (base, bytes): (Base, i64)) -> Option<(Base, i64)> {
    stack_change(instruction).filter(|_| base == Base::StackPointer).map(|change| (base, bytes + change))
}

/// Whether the instruction sets the stack pointer to what may be another stack, or another function's frame.
pub fn loads_stack_pointer(instruction: &Instruction) -> bool {
    match instruction.operation {
        Operation::Add { to: STACK_POINTER, from, .. } => from != STACK_POINTER && from != FRAME_POINTER,
        operation => operation == Operation::Sum { to: STACK_POINTER },
    }
}

/// Whether the function has given up its frame at the jump that ends `code`, although its unwind table does not say so.
/// Before version 15, clang describes no epilogue.
pub fn has_no_frame(image: &Image<'_>, code: &[Instruction], function: &Range<u64>) -> bool {
    let Some((jump, earlier)) = code.split_last() else { return false };
    match jump.operation {
        Operation::Jump(target) if !function.contains(&target) => {
            Rule::at(&image.rules(target).unwrap_or_default(), target).is_none_or(|rule| rule.top == AT_TOP)
        }
        Operation::JumpTo(_) => {
            let mut block = earlier.iter().rev().take_while(|it| it.flow_control() == FlowControl::Next);
            block.find(|it| it.writes(STACK_POINTER)).is_some_and(|last| stack_change(last) > Some(0))
        }
        _ => false,
    }
}

/// Whether the instruction neither reads a return address nor moves to another stack or frame.
pub fn stays_in_its_frame(instruction: &Instruction, rule: &Rule) -> bool {
    let Some((base, top)) = rule.top else { return false };
    match instruction.operation {
        Operation::Return(register) => register == LINK,
        Operation::Hint(XPACLRI) | Operation::Move { from: LINK | FRAME_POINTER, .. } => false,
        Operation::Load(access) => access.parts().into_iter().flatten().all(|(to, offset)| {
            let below_top = u32::try_from(i64::from(top) - offset).ok().filter(|_| access.base == base.register());
            // The saved frame pointer leads to the caller's return address.
            let is_saved =
                below_top.is_some() && [rule.saved_frame_pointer, rule.saved_return_address].contains(&below_top);
            let is_in_record = access.base == FRAME_POINTER && (0..16).contains(&offset);
            matches!(to, FRAME_POINTER | LINK) || !is_saved && !is_in_record
        }),
        Operation::Store(access) => access.base == STACK_POINTER || access.first != LINK && access.second != Some(LINK),
        _ => !loads_stack_pointer(instruction),
    }
}

/// For a function with a frame pointer, the least distance from its stack pointer to its return address after the
/// prologue. `alloca` and alignment add to it.
pub fn least_frame_bytes(image: &Image<'_>, function: u64) -> u64 {
    let mut code = instructions_from(image, function).take(MAX_PROLOGUE_INSTRUCTIONS);
    let record = code.find_map(|next| match next.operation {
        Operation::Add { to: FRAME_POINTER, from: STACK_POINTER, value } => Some(value.max(0)),
        _ => None,
    });
    let changes = code.take_while(|next| next.flow_control() == FlowControl::Next);
    let growth: i64 = changes.filter_map(|next| stack_change(&next)).map(|change| (-change).max(0)).sum();
    (record.unwrap_or(0) + growth).unsigned_abs() + size_of::<u64>() as u64
}
