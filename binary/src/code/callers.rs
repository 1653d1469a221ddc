//! Finds a function's callers and callees, and the offsets of the fields that it reads.

use super::{
    linking::{destination, linked_callee},
    sites::{Place, PlaceKind},
};
use crate::{
    abi::ARGUMENT_REGISTERS,
    arch::{
        FlowControl, Instruction, can_be_probed, constant_put_in, instructions_from, instructions_in, is_call,
        is_direct, is_emulated, loaded_fields,
    },
    elf::Image,
};

pub struct CallSite {
    /// The start of the function that makes the call.
    pub function: u64,
    pub return_address: u64,
    /// The call's second argument, if that is a constant.
    pub second_argument: Option<u64>,
}

fn code_of(image: &Image<'_>, function: u64) -> impl Iterator<Item = Instruction> {
    let end = image.function_around(function).map_or(function, |range| range.end);
    instructions_in(image, function..end)
}

fn is_direct_call(instruction: &Instruction) -> bool {
    is_call(instruction) && is_direct(instruction)
}

/// The functions that `function` calls directly, in the order of its code.
pub fn callees(image: &Image<'_>, function: u64) -> impl Iterator<Item = u64> {
    code_of(image, function).filter(is_direct_call).filter_map(|call| destination(image, &call))
}

/// All the calls in the file to each of the `targets`.
pub fn calls_to<const N: usize>(image: &Image<'_>, targets: [u64; N]) -> [Vec<CallSite>; N] {
    let mut all = targets.map(|_| vec![]);
    for function in image.function_ranges() {
        let mut second_argument = None;
        for next in instructions_in(image, function.clone()) {
            if is_call(&next) {
                let (callee, second_argument) = (destination(image, &next), second_argument.take());
                if let Some(nth) = targets.iter().position(|&target| Some(target) == callee) {
                    all[nth].push(CallSite {
                        function: function.start,
                        return_address: next.next_ip(),
                        second_argument,
                    });
                }
            } else if let Some(constant) = constant_put_in(&next, ARGUMENT_REGISTERS[1]) {
                second_argument = constant;
            }
        }
    }
    all
}

/// The offsets of the fields that a function loads through pointers, in the order of its code.
pub fn offsets_used_by(image: &Image<'_>, function: u64) -> Vec<i64> {
    code_of(image, function).flat_map(|next| loaded_fields(&next)).flatten().collect()
}

/// A place for a probe after a call: the first instruction that the kernel emulates, or else the one at the return
/// address. Unless `may_be_shared` is set, the search ends before any instruction that other code jumps to.
pub fn place_after(image: &Image<'_>, call: &CallSite, may_be_shared: bool) -> Option<Place> {
    let targets = code_of(image, call.function).map(|next| next.near_branch_target());
    let end = targets.filter(|&target| target > call.return_address && !may_be_shared).min().unwrap_or(u64::MAX);
    let mut code = instructions_from(image, call.return_address).take_while(|next| next.ip() < end).peekable();
    let first = code.peek().copied().filter(can_be_probed);
    let cheap = code.find(|next| is_emulated(next) || next.flow_control() != FlowControl::Next).filter(is_emulated);
    cheap.or(first).map(|instruction| Place::on(&instruction, PlaceKind::Inside))
}

/// The return addresses of the function's calls to a wrapper of `malloc`. The result is still in its register there.
pub fn allocations_in(image: &Image<'_>, function: u64) -> Vec<Place> {
    const MAX_WRAPPER_INSTRUCTIONS: usize = 24;
    let own = image.functions().find(|symbol| symbol.name == "malloc").map(|symbol| symbol.address);
    let is_malloc = |call: Instruction| {
        is_direct_call(&call) && own.is_some() && destination(image, &call) == own
            || is_call(&call) && linked_callee(image, &call) == Some("malloc")
    };
    let is_wrapper = |callee: u64| {
        code_of(image, callee).count() <= MAX_WRAPPER_INSTRUCTIONS && code_of(image, callee).any(is_malloc)
    };
    let calls = code_of(image, function)
        .filter(|call| is_direct_call(call) && destination(image, call).is_some_and(is_wrapper));
    let after = calls.filter_map(|call| instructions_from(image, call.next_ip()).next().filter(can_be_probed));
    after.map(|instruction| Place::on(&instruction, PlaceKind::Inside)).collect()
}
