//! What instructions do to the stack.

use super::{decode::instructions_from, instructions::writes};
use crate::{
    abi::RETURN_ADDRESS_BYTES,
    elf::{AT_TOP, Base, CallerRule, Image, Rule},
};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

/// How far into a function its prologue is looked for.
const MAX_PROLOGUE_INSTRUCTIONS: usize = 200;

/// What the instruction adds to the stack pointer; `None` if that is not a constant.
pub fn stack_change(instruction: &Instruction) -> Option<i64> {
    let constant = || instruction.try_immediate(1).ok().filter(|_| instruction.op0_register() == Register::RSP);
    match instruction.mnemonic() {
        _ if !writes(instruction, Register::RSP) => Some(0),
        Mnemonic::Push | Mnemonic::Pop if !loads_stack_pointer(instruction) => {
            Some(instruction.stack_pointer_increment().into())
        }
        Mnemonic::Add => constant().map(u64::cast_signed),
        Mnemonic::Sub => constant().map(|bytes| bytes.cast_signed().wrapping_neg()),
        _ => None,
    }
}

/// Given a stack address relative to the registers after the instruction, returns it relative to those before. The
/// unwind tables have this too, but clang's are not always right in an epilogue.
pub fn place_before(instruction: &Instruction, (base, bytes): (Base, i64)) -> Option<(Base, i64)> {
    let sets_stack_pointer = instruction.op0_register() == Register::RSP;
    let (base, more) = match (base, instruction.mnemonic()) {
        (Base::FramePointer, _) => (!writes(instruction, Register::RBP)).then_some((base, 0))?,
        (_, Mnemonic::Leave) => (Base::FramePointer, 8),
        (_, Mnemonic::Mov) if sets_stack_pointer && instruction.op1_register() == Register::RBP => {
            (Base::FramePointer, 0)
        }
        (_, Mnemonic::Lea) if sets_stack_pointer && instruction.memory_base() == Register::RBP => {
            (Base::FramePointer, instruction.memory_displacement64().cast_signed())
        }
        _ => (base, stack_change(instruction)?),
    };
    Some((base, bytes + more))
}

/// Whether the instruction sets the stack pointer to what may be another stack, or another function's frame.
pub fn loads_stack_pointer(instruction: &Instruction) -> bool {
    let is_stack_pointer = |operand| {
        operand < instruction.op_count()
            && instruction.op_kind(operand) == OpKind::Register
            && instruction.op_register(operand) == Register::RSP
    };
    match instruction.mnemonic() {
        Mnemonic::Mov => is_stack_pointer(0) && instruction.op1_register() != Register::RBP,
        Mnemonic::Lea => is_stack_pointer(0) && !matches!(instruction.memory_base(), Register::RSP | Register::RBP),
        Mnemonic::Pop => is_stack_pointer(0),
        Mnemonic::Xchg => is_stack_pointer(0) || is_stack_pointer(1),
        _ => false,
    }
}

/// Whether the function has given up its frame at the jump that ends `code`, although its unwind table does not say so.
/// For this processor the tables are right at every jump.
pub fn has_no_frame(_: &Image<'_>, _code: &[Instruction], _function: &Range<u64>) -> bool {
    false
}

/// Whether the instruction neither reads a return address nor moves to another stack or frame.
pub fn stays_in_its_frame(instruction: &Instruction, rule: &Rule) -> bool {
    let Some((base, top)) = rule.top else { return false };
    let register = if base == Base::StackPointer { Register::RSP } else { Register::RBP };
    let is_at_top = Some((base, top)) == AT_TOP;
    let below_top = i64::from(top).wrapping_sub(instruction.memory_displacement64().cast_signed());
    let reads_frame = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_base() == register
        // The saved frame pointer leads to the caller's return address.
        && (below_top == 8 || below_top == 16 && base == Base::FramePointer);
    let copies_frame_pointer = base == Base::FramePointer
        && instruction.op0_register() != Register::RSP
        && (1..instruction.op_count()).any(|operand| instruction.op_register(operand) == Register::RBP);
    match instruction.mnemonic() {
        Mnemonic::Ret => is_at_top,
        Mnemonic::Pop if is_at_top => false,
        _ => !reads_frame && !copies_frame_pointer && !loads_stack_pointer(instruction),
    }
}

/// For a function with a frame pointer, the least distance from its stack pointer to its return address after the
/// prologue. `alloca`, alignment and arguments on the stack add to it.
pub fn least_frame_bytes(image: &Image<'_>, function: u64) -> u64 {
    let sets_frame_pointer = |next: &Instruction| {
        next.mnemonic() == Mnemonic::Mov
            && matches!((next.op0_register(), next.op1_register()), (Register::RBP | Register::RBX, Register::RSP))
    };
    let code = instructions_from(image, function).take(MAX_PROLOGUE_INSTRUCTIONS);
    let prologue = code.skip_while(|next| !sets_frame_pointer(next));
    let changes = prologue.take_while(|next| next.flow_control() == FlowControl::Next);
    let growth: i64 = changes.filter_map(|next| stack_change(&next)).map(|change| (-change).max(0)).sum();
    growth.unsigned_abs() + u64::from(RETURN_ADDRESS_BYTES)
}

/// The PLT and the vDSO have unwind tables on this processor, and other code without them has a frame pointer or is
/// not unwound.
pub fn rule_from_code(_: &Image<'_>, _address: u64) -> Option<CallerRule> {
    None
}
