//! Chooses the instructions for probes that read a function's arguments or its result.

use super::{
    decode::{ARGUMENT_REGISTERS, destination, instructions_from, instructions_in},
    instructions::is_emulated,
};
use crate::elf::Image;
use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register};
use rustc_hash::FxHashSet;

/// An instruction to put a probe on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub address: u64,
    pub kind: PlaceKind,
    /// The kernel cannot emulate the instruction, and single-steps it after a probe.
    pub is_stepped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlaceKind {
    /// The function continues after the instruction.
    Inside,
    /// A jump that leaves the function.
    TailCall,
    Return,
}

impl Place {
    pub(super) fn on(instruction: &Instruction, kind: PlaceKind) -> Self {
        Self { address: instruction.ip(), kind, is_stepped: !is_emulated(instruction) }
    }
}

/// An instruction that every call runs once, while the return address is on top of the stack and the first `arguments`
/// arguments are intact.
pub fn entry_place(image: &Image<'_>, function: u64, arguments: usize) -> Option<Place> {
    choose_entry(instructions_from(image, function), arguments)
}

fn choose_entry(code: impl Iterator<Item = Instruction>, arguments: usize) -> Option<Place> {
    let needed =
        |register| register == Register::RSP || ARGUMENT_REGISTERS.iter().take(arguments).any(|&r| r == register);
    let mut info = InstructionInfoFactory::new();
    let mut first = None;
    for instruction in code.filter(|next| next.mnemonic() != Mnemonic::Endbr64).take(16) {
        if is_emulated(&instruction) {
            return Some(Place::on(&instruction, PlaceKind::Inside));
        }
        first.get_or_insert(Place::on(&instruction, PlaceKind::Inside));
        let mut used = info.info(&instruction).used_registers().iter();
        let clobbers =
            used.any(|used| !matches!(used.access(), OpAccess::Read) && needed(used.register().full_register()));
        if clobbers || instruction.flow_control() != FlowControl::Next {
            break;
        }
    }
    first
}

/// Every exit of a function, and of the functions that it jumps to. `None` if no unwind table says where it ends.
///
/// Some of the places may belong to a deeper frame. The probe tells them apart by the stack pointer.
pub fn exit_places(image: &Image<'_>, function: u64) -> Option<Vec<Place>> {
    let (mut places, mut seen, mut pending) = (vec![], FxHashSet::default(), vec![image.function_around(function)?]);
    while let Some(part) = pending.pop() {
        if !seen.insert(part.start) {
            continue;
        }
        for instruction in instructions_in(image, part.clone()) {
            match instruction.flow_control() {
                FlowControl::Return => places.push(Place::on(&instruction, PlaceKind::Return)),
                // `notrack` marks a jump through a switch's table, and the kernel refuses to probe such a jump.
                FlowControl::IndirectBranch if instruction.has_segment_prefix() => {}
                flow @ (FlowControl::UnconditionalBranch
                | FlowControl::ConditionalBranch
                | FlowControl::IndirectBranch) => {
                    let target = destination(image, &instruction);
                    if target.is_some_and(|target| part.contains(&target)) {
                        continue;
                    }
                    match target.and_then(|target| image.function_around(target)) {
                        Some(other) => pending.push(other),
                        None if flow != FlowControl::ConditionalBranch => {
                            places.push(Place::on(&instruction, PlaceKind::TailCall))
                        }
                        None => {}
                    }
                }
                _ => {}
            }
        }
    }
    Some(places)
}

/// Like `exit_places`, for a probe that cannot check the stack pointer. A jump through a register is assumed to be a
/// `switch`, and is left out.
pub fn certain_exits(image: &Image<'_>, function: u64) -> Option<Vec<Place>> {
    let is_computed = |place: &Place| {
        instructions_from(image, place.address)
            .take(1)
            .any(|exit| exit.flow_control() == FlowControl::IndirectBranch && !exit.is_ip_rel_memory_operand())
    };
    Some(exit_places(image, function)?.into_iter().filter(|place| !is_computed(place)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use iced_x86::{Decoder, DecoderOptions};

    const ENDBR: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH: &[u8] = &[0x55];
    const RSI_TO_RAX: &[u8] = &[0x48, 0x89, 0xf0];
    const RDX_TO_RSI: &[u8] = &[0x48, 0x89, 0xd6];
    const GROW_STACK: &[u8] = &[0x48, 0x83, 0xec, 0x08];

    fn entry(code: &[&[u8]], arguments: usize) -> (u64, bool) {
        let code = code.concat();
        let place = choose_entry(Decoder::with_ip(64, &code, 0, DecoderOptions::NONE).into_iter(), arguments).unwrap();
        (place.address, place.is_stepped)
    }

    #[test]
    fn an_emulated_instruction_nearby_is_preferred() {
        assert_eq!(entry(&[ENDBR, RSI_TO_RAX, PUSH], 6), (7, false));
        assert_eq!(entry(&[RDX_TO_RSI, PUSH], 1), (3, false));
    }

    #[test]
    fn the_probe_stays_ahead_of_changes_to_arguments_and_stack() {
        assert_eq!(entry(&[ENDBR, RDX_TO_RSI, PUSH], 2), (4, true));
        assert_eq!(entry(&[GROW_STACK, PUSH], 0), (0, true));
    }
}
