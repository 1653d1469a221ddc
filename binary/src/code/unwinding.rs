//! Finds a frame's caller, and checks whether a word on the stack can be a return address.

use crate::{
    arch::{calls_before, instructions_from, is_direct, rule_from_code, stub_slot},
    elf::{CallerRule, Image},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    At(u64),
    /// The call goes through a pointer or the PLT.
    Unknown,
}

/// The target of the call that returns to `address`. `None` if no call does.
pub fn callee_before(image: &Image<'_>, address: u64) -> Option<Callee> {
    let call = calls_before(image, address).next()?;
    if !is_direct(&call) || stub_slot(image, call.near_branch_target()).is_some() {
        return Some(Callee::Unknown);
    }
    instructions_from(image, call.near_branch_target()).next().map(|first| Callee::At(first.ip()))
}

/// How to unwind the frame of the code at `address`.
pub fn caller_rule(image: &Image<'_>, address: u64) -> Option<CallerRule> {
    image.caller_rule(address).or_else(|| rule_from_code(image, address))
}
