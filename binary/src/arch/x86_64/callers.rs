//! Who calls a function, whom it calls, and which fields it reads.

use super::{
    Place, PlaceKind, destination,
    instructions::{can_be_probed, is_emulated},
    instructions_from,
};
use crate::elf::Image;
use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

pub struct CallSite {
    /// The start of the function that makes the call.
    pub function: u64,
    pub return_address: u64,
    /// If it is a constant.
    pub second_argument: Option<u64>,
}

fn code_of(image: &Image<'_>, function: u64) -> impl Iterator<Item = Instruction> {
    let end = image.function_around(function).map_or(function, |range| range.end);
    instructions_from(image, function).take_while(move |next| next.ip() < end)
}

/// In the order of the code.
pub fn callees(image: &Image<'_>, function: u64) -> impl Iterator<Item = u64> {
    code_of(image, function).filter(Instruction::is_call_near).filter_map(|call| destination(image, &call))
}

/// All in the file, for each of the `targets`.
pub fn calls_to<const N: usize>(image: &Image<'_>, targets: [u64; N]) -> [Vec<CallSite>; N] {
    let mut all = targets.map(|_| vec![]);
    for function in image.function_ranges() {
        let mut second_argument = None;
        for next in instructions_from(image, function.start).take_while(|next| next.ip() < function.end) {
            if next.mnemonic() == Mnemonic::Call {
                let (callee, second_argument) = (destination(image, &next), second_argument.take());
                if let Some(nth) = targets.iter().position(|&target| Some(target) == callee) {
                    all[nth].push(CallSite {
                        function: function.start,
                        return_address: next.next_ip(),
                        second_argument,
                    });
                }
            } else if next.op0_kind() == OpKind::Register && next.op0_register().full_register() == Register::RSI {
                second_argument = next.try_immediate(1).ok().filter(|_| next.mnemonic() == Mnemonic::Mov);
            }
        }
    }
    all
}

/// Of the fields that a function loads through pointers, in the order of the code.
pub fn offsets_used_by(image: &Image<'_>, function: u64) -> Vec<i64> {
    let is_load = |next: &Instruction| {
        next.mnemonic() == Mnemonic::Mov
            && next.op1_kind() == OpKind::Memory
            && !matches!(next.memory_base(), Register::RSP | Register::RBP | Register::RIP | Register::None)
    };
    code_of(image, function).filter(is_load).map(|load| load.memory_displacement64().cast_signed()).collect()
}

/// The first instruction from a return address on that needs no single step, or else the first. Unless it `may_be_shared`
/// it is one that no other code jumps to.
pub fn place_after(image: &Image<'_>, call: &CallSite, may_be_shared: bool) -> Option<Place> {
    let targets = code_of(image, call.function).map(|next| next.near_branch_target());
    let end = targets.filter(|&target| target > call.return_address && !may_be_shared).min().unwrap_or(u64::MAX);
    let mut code = instructions_from(image, call.return_address).take_while(|next| next.ip() < end).peekable();
    let first = code.peek().copied().filter(can_be_probed);
    let cheap = code.find(|next| is_emulated(next) || next.flow_control() != FlowControl::Next).filter(is_emulated);
    cheap.or(first).map(|instruction| Place::on(&instruction, PlaceKind::Inside))
}
