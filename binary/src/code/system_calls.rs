//! Finds a file's system calls, and for each an instruction before it at which its number is known.

use crate::{
    abi::{ARGUMENT_REGISTERS, KEEPS_FIRST_ARGUMENT, SYSTEM_CALL_NUMBER},
    arch::{
        FlowControl, Held, Instruction, SYSTEM_CALL, code_start, held_in, instructions_in, is_system_call, source_of,
    },
    elf::Image,
};
use rustc_hash::FxHashSet;

/// How many instructions before a call are searched for its number.
const MAX_STEPS: usize = 16;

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
    let calls = (0..code.len()).filter(|&at| is_system_call(&code[at]));
    let is_kept = |call: &SystemCall| {
        match call.number {
            Held::Constant(number) => is_wanted(number),
            // The unwind table of the C library's `sigreturn` starts inside an instruction, so that its number is not seen.
            number if number == held_in(SYSTEM_CALL_NUMBER) => false,
            Held::Register(_) if call.before == code[0].ip() => ARGUMENT_REGISTERS.map(held_in).contains(&call.number),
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
    let found = calls.filter_map(|at| Some((trace_back(&code[..=at], &targets).filter(is_kept)?, &code[at])));
    found.map(|(found, call)| if KEEPS_FIRST_ARGUMENT { found } else { SystemCall::at(call) }).collect()
}

impl SystemCall {
    /// The values as they are at the call itself.
    fn at(call: &Instruction) -> Self {
        let [number, first_argument] = [SYSTEM_CALL_NUMBER, ARGUMENT_REGISTERS[0]].map(held_in);
        Self { before: call.ip(), after: call.next_ip(), number, first_argument }
    }
}

/// Goes back from the call at the end of `code`, until its number is a constant or other paths join.
fn trace_back(code: &[Instruction], targets: &FxHashSet<u64>) -> Option<SystemCall> {
    let (call, earlier) = code.split_last()?;
    let mut found = SystemCall::at(call);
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
