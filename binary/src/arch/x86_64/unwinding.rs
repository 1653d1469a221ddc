//! What the code says about a stack frame, for checking a return address and for unwinding without the frame pointer's
//! value.

use super::{decode::instructions_from, instructions::stack_change};
use crate::{abi::RETURN_ADDRESS_BYTES, elf::Image};
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

/// How far into a function its prologue is looked for.
const MAX_PROLOGUE_INSTRUCTIONS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    At(u64),
    /// The call goes through a pointer or the PLT.
    Unknown,
}

/// The target of the call that returns to `address`. `None` if no call does.
pub fn callee_before(image: &Image<'_>, address: u64) -> Option<Callee> {
    let decode = |length| instructions_from(image, address.checked_sub(length)?).next();
    let is_it = |call: &Instruction| call.mnemonic() == Mnemonic::Call && call.next_ip() == address;
    let call = [5, 2, 3, 6, 7, 4].into_iter().filter_map(decode).find(is_it)?;
    if call.op0_kind() != OpKind::NearBranch64 {
        return Some(Callee::Unknown);
    }
    let target = call.near_branch_target();
    let first = instructions_from(image, target).find(|next| next.mnemonic() != Mnemonic::Endbr64)?;
    Some(if first.is_jmp_near_indirect() && first.is_ip_rel_memory_operand() {
        Callee::Unknown
    } else {
        Callee::At(target)
    })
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
