//! Properties of instructions that matter for placing a probe.

use super::{
    decode::{FlowControl, Instruction, Known, instructions_from, reference_in, slot_of},
    encoding::{BTI, FRAME_POINTER, LINK, NOP, Operation, PACIASP, PACIBSP, STACK_POINTER},
};
use crate::elf::Image;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// How many `nop`s `RTRACE_FUNCTION` puts at the start of a function.
const MARK_NOPS: usize = 3;
/// How many entries of a table are examined. More than one, since the first cases may lie in a cold part.
const TABLE_ENTRIES: u64 = 8;

pub fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.operation, Operation::Call(_) | Operation::CallTo(_))
}

pub fn is_system_call(instruction: &Instruction) -> bool {
    instruction.operation == Operation::SystemCall
}

pub fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::*;
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
}

/// The code of a branch's condition on the flags. Its lowest bit negates it.
pub fn condition_of(branch: &Instruction) -> Option<u8> {
    const ALWAYS: u8 = 14;
    if let Operation::JumpIf(_, Some(code @ ..ALWAYS)) = branch.operation { Some(code) } else { None }
}

/// Whether an indirect branch may lead to the instruction where branch targets are enforced.
pub(super) fn is_landing_pad(instruction: &Instruction) -> bool {
    is_bti(instruction) || matches!(instruction.operation, Operation::Hint(PACIASP | PACIBSP))
}

fn is_bti(instruction: &Instruction) -> bool {
    matches!(instruction.operation, Operation::Hint(hint) if BTI.contains(&hint))
}

/// The address of a function's first instruction after any `bti`.
pub fn code_start(image: &Image<'_>, function: u64) -> u64 {
    instructions_from(image, function).next().filter(is_bti).map_or(function, |first| first.next_ip())
}

/// Whether the instruction changes, signs or copies the return address. A return probe must come before it.
pub fn touches_link_register(instruction: &Instruction) -> bool {
    match instruction.operation {
        Operation::Move { from: LINK, .. } => true,
        Operation::Store(access) => access.first == LINK || access.second == Some(LINK),
        _ => instruction.writes(LINK),
    }
}

/// Finds the branch of Go's stack check, which compares the stack pointer with a limit in the goroutine at `x28`.
pub fn go_stack_check(code: &[Instruction]) -> Option<&Instruction> {
    const LOWER_OR_SAME: u8 = 9;
    let reads_limit = matches!(code.first()?.operation, Operation::Load(access) if access.base == 28);
    code.iter().take(7).find(|next| reads_limit && condition_of(next) == Some(LOWER_OR_SAME))
}

/// Whether the kernel emulates the instruction after a probe. It single-steps all others, which costs a second trap.
/// Before Linux 6.13 it steps a `nop` too, but no search for a cheaper place may pass what could be an annotation.
pub fn is_emulated(instruction: &Instruction) -> bool {
    let is_simple =
        matches!(instruction.operation, Operation::Page { .. } | Operation::Address { .. } | Operation::Hint(NOP));
    can_be_probed(instruction) && (is_simple || instruction.flow_control() != FlowControl::Next)
}

/// The kernel refuses instructions that check a signature, system instructions and those of atomic sequences. Some
/// releases emulate `blr x30` wrongly, and fault in a load from a literal.
pub fn can_be_probed(instruction: &Instruction) -> bool {
    let word = instruction.word;
    let is_accepted = match instruction.operation {
        Operation::CallTo(LINK) => false,
        Operation::JumpTo(_) | Operation::CallTo(_) | Operation::Return(_) => word.is(0xfc00, 0),
        // Not `bc.cond`.
        Operation::JumpIf(_, Some(_)) => word.is(0x10, 0),
        Operation::Hint(hint) => hint == NOP || is_landing_pad(instruction),
        Operation::SystemCall | Operation::System | Operation::Trap => false,
        // The groups of exclusive and ordered accesses, of literals, and of whole copies.
        _ => !word.is(0x3f00_0000, 0x0800_0000) && !word.is(0x3a00_0000, 0x1800_0000),
    };
    is_accepted && !instruction.must_stay
}

/// Whether the instruction always continues with the next and cannot fault. A probe after it then reports the same as
/// one before it.
pub fn is_transparent(instruction: &Instruction, has_frame_pointer: bool) -> bool {
    use Operation::*;
    match instruction.operation {
        Load(_) if instruction.operand != Known::Nothing => true,
        Load(access) | Store(access) => {
            access.offset.is_some()
                && (access.base == STACK_POINTER || access.base == FRAME_POINTER && has_frame_pointer)
        }
        LoadExclusive | StoreExclusive | OtherAccess | SystemCall | System => false,
        _ => instruction.flow_control() == FlowControl::Next,
    }
}

pub fn is_padding(instruction: &Instruction) -> bool {
    instruction.operation == Operation::Hint(NOP) || instruction.word.0 == 0
}

pub fn is_nop_at(image: &Image<'_>, address: u64) -> bool {
    instructions_from(image, address).next().is_some_and(|first| first.operation == Operation::Hint(NOP))
}

/// The number that encodes a register in instructions, from its name in a USDT note.
pub fn register_number(name: &str) -> Option<u32> {
    if name == "sp" {
        Some(STACK_POINTER as u32)
    } else {
        name.strip_prefix('x')?.parse().ok().filter(|&it| it <= LINK as u32)
    }
}

/// Where the function's code starts after the mark of `RTRACE_FUNCTION`, if the unwind tables do not cover that mark, as
/// before GCC 13.
pub fn after_mark(image: &Image<'_>, function: u64) -> u64 {
    let nops = instructions_from(image, code_start(image, function));
    let nops =
        nops.take_while(|next| next.operation == Operation::Hint(NOP) && image.function_around(next.ip()).is_none());
    let is_start = |&after: &u64| image.function_around(after).is_some_and(|code| code.start == after);
    nops.last().map(|nop| nop.next_ip()).filter(is_start).unwrap_or(function)
}

/// Whether the function has `RTRACE_FUNCTION`. Padding looks the same as a mark outside the unwind tables, so only a
/// `function` that begins with such a mark shows it.
pub fn is_marked(image: &Image<'_>, function: u64, usdt_probes: &FxHashSet<u64>) -> bool {
    let is_mark = |next: &Instruction| next.operation == Operation::Hint(NOP) && !usdt_probes.contains(&next.ip());
    let nops = instructions_from(image, function).skip_while(is_landing_pad).take_while(is_mark).count();
    // A loop at the function's start may be aligned with more of them.
    nops >= MARK_NOPS
}

/// Tells the indirect jump of a `switch` or a computed `goto` from a tail call, where the stack's depth does not.
pub fn is_table(image: &Image<'_>, code: &[Instruction], at: usize, function: &Range<u64>, is_go: bool) -> bool {
    let Operation::JumpTo(register) = code[at].operation else { return false };
    let is_computed = match code[..at].iter().rev().take(8).find(|it| it.writes(register)).map(|it| it.operation) {
        Some(Operation::Sum { .. }) => true,
        Some(Operation::Load(access)) => is_go && access.offset.is_none(),
        _ => false,
    };
    let is_label = |address: u64| function.start < address && address < function.end;
    let entries = |table: u64| (0..TABLE_ENTRIES).filter_map(move |nth| image.pointer_at(table.checked_add(8 * nth)?));
    let mut taken = code.iter().filter_map(reference_in).filter(|it| !it.is_accessed).map(|it| it.address);
    slot_of(&code[at]).is_none()
        && (is_computed || taken.any(|address| is_label(address) || entries(address).any(is_label)))
}
