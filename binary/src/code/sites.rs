//! Chooses the instructions for probes that read a function's arguments or its result.

use super::{body::ProbePoint, linking::destination};
use crate::{
    abi::{ARGUMENT_REGISTERS, RESULT_REGISTER},
    arch::{
        FlowControl, Instruction, ValueLocation, can_be_probed, clobbers, code_start, instructions_from,
        instructions_in, is_emulated, slot_of, stack_change, touches_link_register,
    },
    elf::Image,
};
use rustc_hash::FxHashSet;

/// An instruction to put a probe on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub address: u64,
    pub kind: PlaceKind,
    /// The kernel cannot emulate the instruction, and single-steps it after a probe.
    pub is_stepped: bool,
    /// For an exit: how many words the instruction has yet to take off the stack, besides the return address.
    pub words: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlaceKind {
    /// The function continues after the instruction.
    Inside,
    /// A jump that leaves the function, or another exit at which the result is not known yet.
    TailCall,
    Return,
}

impl Place {
    pub(super) fn on(instruction: &Instruction, kind: PlaceKind) -> Self {
        Self { address: instruction.ip(), kind, is_stepped: !is_emulated(instruction), words: 0 }
    }

    /// `code` ends in a return.
    fn for_return(code: &[Instruction]) -> Option<Self> {
        let (ret, earlier) = code.split_last()?;
        let ProbePoint { address, words, is_stepped, .. } = ProbePoint::for_return(ret, earlier.last())?;
        let sets_result = |before| clobbers(before, None, ValueLocation::Register(RESULT_REGISTER));
        let has_result = address == ret.ip() || !earlier.last().is_some_and(sets_result);
        Some(Self {
            address,
            kind: if has_result { PlaceKind::Return } else { PlaceKind::TailCall },
            is_stepped,
            words,
        })
    }
}

/// An instruction that every call runs once, while the stack pointer, the return address and the first `arguments`
/// arguments are as the call has left them.
pub fn entry_place(image: &Image<'_>, function: u64, arguments: usize) -> Option<Place> {
    let mut first = None;
    for instruction in instructions_from(image, code_start(image, function)).take(16) {
        if is_emulated(&instruction) {
            return Some(Place::on(&instruction, PlaceKind::Inside));
        }
        first = first.or(can_be_probed(&instruction).then(|| Place::on(&instruction, PlaceKind::Inside)));
        let changes = |&register: &usize| clobbers(&instruction, None, ValueLocation::Register(register));
        if ARGUMENT_REGISTERS.iter().take(arguments).any(changes)
            || stack_change(&instruction) != Some(0)
            || touches_link_register(&instruction)
            || instruction.flow_control() != FlowControl::Next
        {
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
        let code: Vec<_> = instructions_in(image, part.clone()).collect();
        for (at, &instruction) in code.iter().enumerate() {
            match instruction.flow_control() {
                FlowControl::Return => places.extend(Place::for_return(&code[..=at])),
                // The kernel refuses a jump that is marked as going through a switch's table.
                FlowControl::IndirectBranch if !can_be_probed(&instruction) => {}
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
        let mut exit = instructions_from(image, place.address).take(1);
        exit.any(|exit| exit.flow_control() == FlowControl::IndirectBranch && slot_of(&exit).is_none())
    };
    Some(exit_places(image, function)?.into_iter().filter(|place| !is_computed(place)).collect())
}
