//! Chooses the instruction for a function's entry probe: one that each call runs exactly once, and if possible one that
//! the kernel emulates.

use super::{
    body::{Body, ProbePoint, Unprobeable},
    decode::instructions_from,
    instructions::{is_emulated, stack_change},
};
use crate::elf::{Base, Image};
use iced_x86::{ConditionCode, FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashSet;

/// How far a probe may move from an entry or exit. This many instructions take far less time than a probe.
pub(super) const NEARBY: usize = 24;
/// What `RTRACE_FUNCTION` puts at the start of a function: `lea rsp, [rsp]` with older g++, and otherwise three bytes
/// of `nop`.
const LONG_MARK: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0, 0, 0, 0];
const SHORT_MARK_BYTES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct EntryPoint {
    pub point: ProbePoint,
    /// The instruction can fault, and then runs again.
    pub may_restart: bool,
    /// The instruction is the branch of Go's stack check.
    pub is_checked: bool,
}

/// Where the function's code starts after a long mark, if it has one. The unwind tables do not cover that mark.
pub fn after_mark(image: &Image<'_>, function: u64) -> u64 {
    let has_mark = image.bytes_from(function).is_some_and(|code| code.starts_with(&LONG_MARK));
    if has_mark { function + LONG_MARK.len() as u64 } else { function }
}

/// Whether the function has `RTRACE_FUNCTION`. `function` must come from `after_mark`.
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
    /// With `on_top`, the return address must be on top of the stack at the chosen instruction, as a return probe
    /// needs.
    pub fn entrance(&self, on_top: bool) -> Result<EntryPoint, Unprobeable> {
        let code = &self.code[self.index(self.entry).ok_or(Unprobeable::Undecodable)?..];
        if let Some(check) = self.stack_check(code) {
            return Ok(EntryPoint {
                point: ProbePoint::at_top(check).ok_or(Unprobeable::Refused)?,
                may_restart: false,
                is_checked: true,
            });
        }
        let (mut best, mut frame) = (None, 0);
        for instruction in code.iter().take(NEARBY).take_while(|next| !self.branches.contains_key(&next.ip())) {
            let point = ProbePoint::new(instruction, (Base::StackPointer, frame)).filter(|_| frame == 0 || !on_top);
            let (is_transparent, continues) =
                (self.is_transparent(instruction), instruction.flow_control() == FlowControl::Next);
            let here =
                point.map(|point| EntryPoint { point, may_restart: continues && !is_transparent, is_checked: false });
            // If the function returns this early, one probe serves for both its entry and its exit.
            let is_last = instruction.flow_control() == FlowControl::Return && !on_top;
            if let Some(here) = here.filter(|_| is_emulated(instruction) || is_last) {
                return Ok(here);
            }
            best = best.or(here);
            match stack_change(instruction) {
                Some(change) if continues && (is_transparent || best.is_none()) => frame -= change,
                _ => break,
            }
        }
        best.ok_or(if self.branches.contains_key(&self.entry) {
            Unprobeable::StartsWithLoop
        } else {
            Unprobeable::Refused
        })
    }

    /// Finds the branch of Go's stack check, which compares the stack pointer with a limit in the goroutine at `r14`.
    fn stack_check<'a>(&self, code: &'a [Instruction]) -> Option<&'a Instruction> {
        let mut pairs = code.windows(2).take(5).filter(|_| self.is_go);
        let is_check = |pair: &&[Instruction]| {
            pair[0].memory_base() == Register::R14 && pair[1].condition_code() == ConditionCode::be
        };
        pairs.find(is_check).map(|pair| &pair[1])
    }
}
