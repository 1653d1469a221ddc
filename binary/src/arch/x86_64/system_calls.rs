//! Finds a file's system calls, and for each an instruction before it at which its number is known.

use super::{
    decode::{ARGUMENT_REGISTERS, instructions_in},
    patch::code_start,
};
use crate::elf::Image;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};
use rustc_hash::FxHashSet;

const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];
/// How many instructions before a call are searched for its number.
const MAX_STEPS: usize = 16;

/// Where a value is, just before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    Constant(u64),
    /// By the register's number in instructions.
    Register(u8),
    Unknown,
}

#[derive(Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// Each run of the call passes the instruction `before`, and then the one `after`.
    pub before: u64,
    pub after: u64,
    /// These two are as at `before`.
    pub number: Held,
    pub first_argument: Held,
}

/// The calls whose number `is_wanted`, and those whose number is an argument of their function, as in `syscall`.
pub fn system_calls(image: &Image<'_>, is_wanted: impl Fn(u64) -> bool) -> Vec<SystemCall> {
    let mut all = vec![];
    for function in image.function_ranges() {
        let bytes = image.bytes_from(function.start).unwrap_or_default();
        let bytes = bytes.get(..(function.end - function.start) as usize).unwrap_or_default();
        if bytes.windows(SYSTEM_CALL.len()).any(|pair| pair == SYSTEM_CALL) {
            let code: Vec<_> = instructions_in(image, code_start(image, function.start)..function.end).collect();
            all.extend(calls_in(&code, &is_wanted));
        }
    }
    all
}

fn calls_in(code: &[Instruction], is_wanted: &impl Fn(u64) -> bool) -> Vec<SystemCall> {
    let targets: FxHashSet<u64> = code.iter().map(Instruction::near_branch_target).collect();
    let calls = (0..code.len()).filter(|&at| code[at].mnemonic() == Mnemonic::Syscall);
    let is_kept = |call: &SystemCall| {
        match call.number {
            Held::Constant(number) => is_wanted(number),
            // The unwind table of the C library's `sigreturn` starts inside an instruction, so that its number is not seen.
            Held::Register(number) if usize::from(number) == Register::RAX.number() => false,
            Held::Register(number) if call.before == code[0].ip() => {
                ARGUMENT_REGISTERS.iter().any(|it| it.number() == number.into())
            }
            // A loop has put the number into a register beforehand.
            Held::Register(_) => {
                let earlier = code.iter().take_while(|earlier| earlier.ip() < call.before);
                let sources =
                    earlier.map(|earlier| source_of(earlier, call.number)).filter(|&source| source != call.number);
                matches!(sources.last(), Some(Held::Constant(number)) if is_wanted(number))
            }
            Held::Unknown => false,
        }
    };
    calls.filter_map(|at| trace_back(&code[..=at], &targets)).filter(is_kept).collect()
}

/// Goes back from the call at the end of `code`, until its number is a constant or other paths join.
fn trace_back(code: &[Instruction], targets: &FxHashSet<u64>) -> Option<SystemCall> {
    let (call, earlier) = code.split_last()?;
    let [number, first_argument] = [Register::RAX, Register::RDI].map(|it| Held::Register(it.number() as u8));
    let mut found = SystemCall { before: call.ip(), after: call.next_ip(), number, first_argument };
    for instruction in earlier.iter().rev().take(MAX_STEPS) {
        let falls_through = matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
        let number = source_of(instruction, found.number);
        if matches!(found.number, Held::Constant(_))
            || targets.contains(&found.before)
            || !falls_through
            || number == Held::Unknown
        {
            break;
        }
        let first_argument = source_of(instruction, found.first_argument);
        found = SystemCall { before: instruction.ip(), number, first_argument, ..found };
    }
    (found.before != call.ip()).then_some(found)
}

/// Where a value that is `held` after an instruction is before it.
fn source_of(instruction: &Instruction, held: Held) -> Held {
    let Held::Register(number) = held else { return held };
    let is_it = |register: Register| register.is_gpr() && register.full_register().number() == usize::from(number);
    let mut factory = InstructionInfoFactory::new();
    let mut used = factory.info(instruction).used_registers().iter();
    if !used.any(|used| is_it(used.register()) && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)) {
        return held;
    }
    let (to, from) = (instruction.op0_register(), instruction.op1_register());
    match (instruction.mnemonic(), instruction.try_immediate(1)) {
        _ if !is_it(to) || to.size() < 4 => Held::Unknown,
        (Mnemonic::Xor, _) if to == from => Held::Constant(0),
        (Mnemonic::Mov, Ok(value)) => Held::Constant(value),
        (Mnemonic::Mov | Mnemonic::Movsxd, _) if instruction.op1_kind() == OpKind::Register && from.is_gpr() => {
            Held::Register(from.full_register().number() as u8)
        }
        _ => Held::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::{Decoder, DecoderOptions};

    fn calls(code: &[&[u8]]) -> Vec<(u64, u64, Held, Held)> {
        let code: Vec<_> = Decoder::with_ip(64, &code.concat(), 0x100, DecoderOptions::NONE).into_iter().collect();
        let all = calls_in(&code, &|number| number == 3).into_iter();
        all.map(|call| (call.before - 0x100, call.after - 0x100, call.number, call.first_argument)).collect()
    }

    const RET: &[u8] = &[0xc3];
    const EBX_TO_EDI: &[u8] = &[0x89, 0xdf];

    #[test]
    fn the_number_and_the_descriptor_are_followed_through_moves() {
        let [close, exit] = [3, 60].map(|number| [0xb8, number, 0, 0, 0]);
        assert_eq!(
            calls(&[&close, EBX_TO_EDI, SYSTEM_CALL, &exit, SYSTEM_CALL]),
            [(0, 9, Held::Constant(3), Held::Register(3))]
        );
        let (rdi_to_rax, rsi_to_rdi) = ([0x48, 0x89, 0xf8], [0x48, 0x89, 0xf7]);
        assert_eq!(
            calls(&[&rdi_to_rax, &rsi_to_rdi, SYSTEM_CALL, RET]),
            [(0, 8, Held::Register(7), Held::Register(6))]
        );
    }

    #[test]
    fn the_return_from_a_signal_handler_is_left_alone() {
        assert_eq!(calls(&[&[0x00], &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0], SYSTEM_CALL]), []);
    }

    #[test]
    fn the_hook_of_a_loop_is_inside_it() {
        let (close_to_edx, edx_to_eax, back) = ([0xba, 3, 0, 0, 0], [0x89, 0xd0], [0xeb, 0xfa]);
        assert_eq!(
            calls(&[&close_to_edx, &edx_to_eax, SYSTEM_CALL, &back]),
            [(5, 9, Held::Register(2), Held::Register(7))]
        );
    }
}
