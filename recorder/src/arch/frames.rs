//! The parts of a stack frame that all processors have.

use super::{FRAME_POINTER, INSTRUCTION_POINTER, STACK_POINTER};
use rtrace_binary::{code::ADDRESS_MASK, elf::KnownRegisters};
use rtrace_probes::layout::SLOT_BYTES;

/// The slot that identifies a call, given the caller's stack pointer.
pub fn return_address_slot(caller_stack_pointer: u64) -> u64 {
    caller_stack_pointer.wrapping_sub(SLOT_BYTES.into())
}

/// The frame pointer of a function whose return address is at `slot`.
pub fn frame_pointer_for(slot: u64) -> u64 {
    slot.wrapping_sub(size_of::<u64>() as u64)
}

/// Unwinds a frame that has no unwind table, assuming that it has a frame pointer. Unless
/// `IS_FRAME_RECORD_AT_TOP`, the caller's stack pointer may be higher than the result says.
pub fn caller_by_frame_pointer(
    own: &KnownRegisters,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<KnownRegisters> {
    let (frame, mut caller) = (own[FRAME_POINTER].filter(|&frame| Some(frame) >= own[STACK_POINTER])?, [None; _]);
    let slot = frame.checked_add(size_of::<u64>() as u64)?;
    (caller[FRAME_POINTER], caller[INSTRUCTION_POINTER]) =
        (read(frame), Some(read(slot).filter(|&to| to != 0)? & ADDRESS_MASK));
    caller[STACK_POINTER] = slot.checked_add(SLOT_BYTES.into());
    Some(caller)
}
