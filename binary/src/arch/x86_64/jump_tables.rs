//! Tells the indirect jump of a `switch` or a computed `goto` from a tail call, where the stack's depth does not.

use crate::elf::Image;
use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

/// How many entries of a table are examined. More than one, since the first cases may lie in a cold part.
const ENTRIES: u64 = 8;

pub fn is_table(image: &Image<'_>, code: &[Instruction], at: usize, function: &Range<u64>, is_go: bool) -> bool {
    let jump = &code[at];
    !jump.is_ip_rel_memory_operand()
        && (jump.has_segment_prefix()
            || is_go && jump.memory_index() != Register::None
            || adds_an_offset(&code[..at], jump)
            || code.iter().any(|instruction| refers_to_label(image, instruction, function)))
}

/// Whether the jump's target is a base plus a 32-bit offset, as in position-independent jump tables.
fn adds_an_offset(before: &[Instruction], jump: &Instruction) -> bool {
    let recent = || before.iter().rev().take(8);
    let is_target = |other: &&Instruction| other.op0_register() == jump.op0_register();
    jump.op0_kind() == OpKind::Register
        && recent().find(is_target).is_some_and(|sum| matches!(sum.mnemonic(), Mnemonic::Add | Mnemonic::Lea))
        && recent().any(|load| matches!(load.mnemonic(), Mnemonic::Movsxd | Mnemonic::Cdqe))
}

/// Whether the instruction takes the address of a label inside the function, or of a table of such labels.
fn refers_to_label(image: &Image<'_>, instruction: &Instruction, function: &Range<u64>) -> bool {
    let is_label = |address: u64| function.start < address && address < function.end;
    let is_indexed = instruction.memory_index() != Register::None && instruction.memory_base() == Register::None;
    let address = match instruction.mnemonic() {
        Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => instruction.ip_rel_memory_address(),
        Mnemonic::Mov | Mnemonic::Jmp if is_indexed => instruction.memory_displacement64(),
        _ => return false,
    };
    is_label(address) || (0..ENTRIES).filter_map(|nth| image.pointer_at(address.checked_add(8 * nth)?)).any(is_label)
}
