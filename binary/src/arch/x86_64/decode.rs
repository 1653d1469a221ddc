//! Decodes instructions, and follows branches and calls to their targets.

use crate::elf::Image;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

pub(super) const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

/// Decodes from `address` up to the first invalid instruction.
pub(super) fn instructions_from(image: &Image<'_>, address: u64) -> impl Iterator<Item = Instruction> {
    let code = image.bytes_from(address).unwrap_or_default();
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take_while(|next| !next.is_invalid())
}

pub(super) fn instructions_in(image: &Image<'_>, code: Range<u64>) -> impl Iterator<Item = Instruction> {
    instructions_from(image, code.start).take_while(move |next| next.ip() < code.end)
}

/// The target of a branch or call, also through the PLT. `None` if it is in another file, or known only at run time.
pub(super) fn destination(image: &Image<'_>, branch: &Instruction) -> Option<u64> {
    let through_slot =
        |jump: &Instruction| image.slots().get(&jump.ip_rel_memory_address()).filter(|slot| slot.is_linkage)?.target;
    if branch.op0_kind() != OpKind::NearBranch64 {
        return branch.is_ip_rel_memory_operand().then(|| through_slot(branch))?;
    }
    let target = branch.near_branch_target();
    let first = instructions_from(image, target).find(|next| next.mnemonic() != Mnemonic::Endbr64)?;
    if first.is_jmp_near_indirect() && first.is_ip_rel_memory_operand() { through_slot(&first) } else { Some(target) }
}

/// The name of the function that a branch or call reaches through the PLT or the GOT, if it uses either.
pub(super) fn linked_callee<'a>(image: &Image<'a>, branch: &Instruction) -> Option<&'a str> {
    let jump = match branch.op0_kind() {
        OpKind::NearBranch64 => instructions_from(image, branch.near_branch_target())
            .find(|next| next.mnemonic() != Mnemonic::Endbr64)
            .filter(Instruction::is_jmp_near_indirect)?,
        _ => *branch,
    };
    image.slots().get(&jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())?)?.callee
}
