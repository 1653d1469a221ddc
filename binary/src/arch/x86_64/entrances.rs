//! Chooses the instruction at which a function is seen to start: one that each call passes once, and a cheap one.

use super::{
    body::{Body, Spot, Unfit},
    instructions::{is_emulated, stack_change},
    instructions_from,
};
use crate::elf::{Base, Image};
use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashSet;

/// This many instructions take far less time than a probe.
pub(super) const NEARBY: usize = 24;
/// What `RTRACE_FUNCTION` puts at the start of a function: `lea rsp, [rsp]` with older g++, and else three bytes of `nop`.
const LONG_MARK: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0, 0, 0, 0];
const SHORT_MARK_BYTES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Entrance {
    pub spot: Spot,
    /// The instruction can fault, and be run again.
    pub may_restart: bool,
    /// It is the branch of Go's stack check.
    pub is_checked: bool,
}

/// Where the function's code starts. The unwind tables leave the long mark out.
pub fn after_mark(image: &Image<'_>, function: u64) -> u64 {
    let has_mark = image.bytes_from(function).is_some_and(|code| code.starts_with(&LONG_MARK));
    if has_mark { function + LONG_MARK.len() as u64 } else { function }
}

/// For an address that `after_mark` gave.
pub fn is_marked(image: &Image<'_>, function: u64, usdt_probes: &FxHashSet<u64>) -> bool {
    let code = instructions_from(image, function).skip_while(|next| next.mnemonic() == Mnemonic::Endbr64);
    let nops: usize = code
        .take_while(|next| next.mnemonic() == Mnemonic::Nop && !usdt_probes.contains(&next.ip()))
        .map(|nop| nop.len())
        .sum();
    let before = function.saturating_sub(LONG_MARK.len() as u64);
    nops == SHORT_MARK_BYTES || before != function && after_mark(image, before) == function
}

impl Body {
    /// A return probe needs the return address `on_top` of the stack.
    pub fn entrance(&self, on_top: bool) -> Result<Entrance, Unfit> {
        let code = &self.code[self.index(self.entry).ok_or(Unfit::Undecodable)?..];
        if let Some(check) = self.stack_check(code) {
            return Ok(Entrance {
                spot: Spot::at_top(check).ok_or(Unfit::Refused)?,
                may_restart: false,
                is_checked: true,
            });
        }
        let (mut best, mut frame) = (None, 0);
        for instruction in code.iter().take(NEARBY).take_while(|next| !self.branches.contains_key(&next.ip())) {
            let spot = Spot::new(instruction, (Base::StackPointer, frame)).filter(|_| frame == 0 || !on_top);
            let (is_quiet, goes_on) = (self.is_quiet(instruction), instruction.flow_control() == FlowControl::Next);
            let here = spot.map(|spot| Entrance { spot, may_restart: goes_on && !is_quiet, is_checked: false });
            // A function that is over by now needs one probe for both its ends.
            let is_last = instruction.flow_control() == FlowControl::Return && !on_top;
            if let Some(here) = here.filter(|_| is_emulated(instruction) || is_last) {
                return Ok(here);
            }
            best = best.or(here);
            match stack_change(instruction) {
                Some(change) if goes_on && (is_quiet || best.is_none()) => frame -= change,
                _ => break,
            }
        }
        best.ok_or(if self.branches.contains_key(&self.entry) { Unfit::StartsWithLoop } else { Unfit::Refused })
    }

    /// Go compares the stack pointer with a limit in the goroutine, which `r14` points to.
    fn stack_check<'a>(&self, code: &'a [Instruction]) -> Option<&'a Instruction> {
        let mut pairs = code.windows(2).take(5).filter(|_| self.is_go);
        let is_check = |pair: &&[Instruction]| {
            pair[0].memory_base() == Register::R14 && pair[1].condition_code() == ConditionCode::be
        };
        pairs.find(is_check).map(|pair| &pair[1])
    }
}
