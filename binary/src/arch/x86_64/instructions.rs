//! Properties of single instructions that matter for placing a probe.

use super::decode::instructions_from;
use crate::elf::Image;
use iced_x86::{
    Code, ConditionCode, EncodingKind, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};

pub fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

pub fn is_system_call(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Syscall
}

pub fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::*;
    !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception | Interrupt)
}

/// The code of a branch's condition on the flags. Its lowest bit negates it.
pub fn condition_of(branch: &Instruction) -> Option<u8> {
    branch.is_jcc_short_or_near().then(|| branch.condition_code() as u8 - ConditionCode::o as u8)
}

/// This processor has none.
pub fn touches_link_register(_: &Instruction) -> bool {
    false
}

/// Finds the branch of Go's stack check, which compares the stack pointer with a limit in the goroutine at `r14`.
pub fn go_stack_check(code: &[Instruction]) -> Option<&Instruction> {
    let mut pairs = code.array_windows().take(5);
    pairs
        .find(|[test, branch]| test.memory_base() == Register::R14 && branch.condition_code() == ConditionCode::be)
        .map(|[_, branch]| branch)
}

/// Whether the kernel emulates the instruction after a probe. It single-steps all others, which costs several times as
/// much.
pub fn is_emulated(instruction: &Instruction) -> bool {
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
pub fn can_be_probed(instruction: &Instruction) -> bool {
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
pub fn is_transparent(instruction: &Instruction, has_frame_pointer: bool) -> bool {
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

pub fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

pub(super) fn writes(instruction: &Instruction, register: Register) -> bool {
    let mut info = InstructionInfoFactory::new();
    let mut used = info.info(instruction).used_registers().iter();
    used.any(|used| {
        used.register().full_register() == register && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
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
