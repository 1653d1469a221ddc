//! Properties of single instructions that matter for placing a probe.

use super::decode::instructions_from;
use crate::elf::{Base, Image};
use iced_x86::{
    Code, EncodingKind, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

/// Whether the kernel emulates the instruction after a probe. It single-steps all others, which costs several times as
/// much.
pub(super) fn is_emulated(instruction: &Instruction) -> bool {
    instruction.code() == Code::Push_r64
        || is_direct_branch(instruction) && can_be_probed(instruction)
        || instruction.mnemonic() == Mnemonic::Nop && instruction.len() == 1
}

fn is_direct_branch(instruction: &Instruction) -> bool {
    instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near() || instruction.is_call_near()
}

/// The kernel refuses some prefixes, such as those that pad the call for a thread-local variable. It mistakes some
/// vector instructions for the branches with the same opcode. And Linux 6.18 and later replace a probed five-byte `nop`
/// with a call, which overwrites the red zone below the stack pointer.
pub(super) fn can_be_probed(instruction: &Instruction) -> bool {
    instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_lock_prefix()
        && (instruction.len() <= 6 || !is_direct_branch(instruction))
        && matches!(instruction.segment_prefix(), Register::None | Register::FS | Register::GS)
        && !instruction.is_privileged()
        && !matches!(instruction.flow_control(), FlowControl::Interrupt | FlowControl::Exception)
        && !matches!(instruction.mnemonic(), Mnemonic::Syscall | Mnemonic::Pushfq | Mnemonic::Popfq | Mnemonic::Xbegin)
        && !(instruction.mnemonic() == Mnemonic::Nop && instruction.len() == 5)
}

/// Whether the instruction always continues with the next and cannot fault. A probe after it then reports the same as
/// one before it.
pub(super) fn is_transparent(instruction: &Instruction, has_frame_pointer: bool) -> bool {
    let is_safe = |memory: &iced_x86::UsedMemory| {
        memory.index() == Register::None
            && (matches!(memory.base(), Register::None | Register::RSP)
                || memory.base() == Register::RBP && has_frame_pointer)
    };
    let mut info = InstructionInfoFactory::new();
    instruction.flow_control() == FlowControl::Next
        && !matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
        && !instruction.is_privileged()
        && info.info(instruction).used_memory().iter().all(is_safe)
}

pub(super) fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

fn writes(instruction: &Instruction, register: Register) -> bool {
    let mut info = InstructionInfoFactory::new();
    let mut used = info.info(instruction).used_registers().iter();
    used.any(|used| used.register().full_register() == register && used.access() != OpAccess::Read)
}

/// What the instruction adds to the stack pointer; `None` if that is not a constant.
pub(super) fn stack_change(instruction: &Instruction) -> Option<i64> {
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
pub(super) fn place_before(instruction: &Instruction, (base, bytes): (Base, i64)) -> Option<(Base, i64)> {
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
pub(super) fn loads_stack_pointer(instruction: &Instruction) -> bool {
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

pub fn is_nop_at(image: &Image<'_>, address: u64) -> bool {
    instructions_from(image, address).next().is_some_and(|first| first.mnemonic() == Mnemonic::Nop)
}

/// The number that encodes a register in instructions, from its name in a USDT note.
pub fn register_number(name: &str) -> Option<u32> {
    const NAMES: [&str; 16] =
        ["rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"];
    (0..).zip(NAMES).find(|&(_, known)| known == name.trim_start_matches('%')).map(|(number, _)| number)
}
