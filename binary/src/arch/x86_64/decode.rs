//! Decodes instructions, and the addresses in them.

use crate::{arch::values::Reference, elf::Image};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use std::ops::Range;

pub const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];

/// Decodes from `address` up to the first invalid instruction.
pub fn instructions_from(image: &Image<'_>, address: u64) -> impl Iterator<Item = Instruction> {
    let code = image.bytes_from(address).unwrap_or_default();
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take_while(|next| !next.is_invalid())
}

pub fn instructions_in(image: &Image<'_>, code: Range<u64>) -> impl Iterator<Item = Instruction> {
    instructions_from(image, code.start).take_while(move |next| next.ip() < code.end)
}

/// `None` unless the range is a whole number of instructions.
pub fn decode_function(image: &Image<'_>, bytes: Range<u64>) -> Option<Vec<Instruction>> {
    let code: Vec<_> = instructions_in(image, bytes.clone()).collect();
    (code.last()?.next_ip() == bytes.end).then_some(code)
}

/// Each way to read the bytes before an address as a call, the likeliest first.
pub fn calls_before(image: &Image<'_>, address: u64) -> impl Iterator<Item = Instruction> {
    let decode = move |length| instructions_from(image, address.checked_sub(length)?).next();
    let is_it = move |call: &Instruction| call.mnemonic() == Mnemonic::Call && call.next_ip() == address;
    [5, 2, 3, 6, 7, 4, 8].into_iter().filter_map(decode).filter(is_it)
}

/// Whether the instruction is a branch or a call that contains its target.
pub fn is_direct(instruction: &Instruction) -> bool {
    instruction.op0_kind() == OpKind::NearBranch64
}

/// The fixed address from which an indirect branch or call takes its target.
pub fn slot_of(branch: &Instruction) -> Option<u64> {
    branch.is_ip_rel_memory_operand().then(|| branch.ip_rel_memory_address())
}

/// If the code at `address` does nothing but jump through a slot, as in the PLT, the address of that slot.
pub fn stub_slot(image: &Image<'_>, address: u64) -> Option<u64> {
    let first = instructions_from(image, address).find(|next| next.mnemonic() != Mnemonic::Endbr64);
    slot_of(&first.filter(Instruction::is_jmp_near_indirect)?)
}

/// For a call through a table of function pointers, the offset in that table.
pub fn offset_in_table(call: &Instruction) -> Option<u32> {
    (call.op0_kind() == OpKind::Memory && !call.is_ip_rel_memory_operand() && call.memory_index() == Register::None)
        .then(|| call.memory_displacement32())
}

pub fn reference_in(instruction: &Instruction) -> Option<Reference> {
    slot_of(instruction).map(|address| Reference { address, is_accessed: instruction.mnemonic() != Mnemonic::Lea })
}
