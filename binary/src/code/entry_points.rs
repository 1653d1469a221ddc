//! Chooses the instruction for a function's entry probe: one that each call runs exactly once, and if possible one that
//! the kernel emulates.

use super::body::{Body, ProbePoint, Unprobeable};
use crate::{
    arch::{FlowControl, go_stack_check, is_emulated, stack_change, touches_link_register},
    elf::Base,
};

/// How far a probe may move from an entry or exit. This many instructions take far less time than a probe.
pub(super) const NEARBY: usize = 24;

#[derive(Clone, Copy, Debug)]
pub struct EntryPoint {
    pub point: ProbePoint,
    /// The instruction can fault, and then runs again.
    pub may_restart: bool,
    /// The instruction is the branch of Go's stack check.
    pub is_checked: bool,
    /// The probe can read the return address.
    pub sees_caller: bool,
}

impl Body {
    /// With `on_top`, the stack pointer and the return address must be as the call has left them, as a return probe
    /// needs.
    pub fn entrance(&self, on_top: bool) -> Result<EntryPoint, Unprobeable> {
        let code = &self.code[self.index(self.entry).ok_or(Unprobeable::Undecodable)?..];
        if let Some(check) = go_stack_check(code).filter(|_| self.is_go) {
            return Ok(EntryPoint {
                point: ProbePoint::at_top(check).ok_or(Unprobeable::Refused)?,
                may_restart: false,
                is_checked: true,
                sees_caller: true,
            });
        }
        let (mut best, mut frame, mut has_link) = (None, 0, true);
        for instruction in code.iter().take(NEARBY).take_while(|next| !self.branches.contains_key(&next.ip())) {
            let point = ProbePoint::new(instruction, (Base::StackPointer, frame));
            let point = point.filter(|_| frame == 0 && has_link || !on_top);
            let (is_transparent, continues) =
                (self.is_transparent(instruction), instruction.flow_control() == FlowControl::Next);
            let here = point.map(|point| EntryPoint {
                point,
                may_restart: continues && !is_transparent,
                is_checked: false,
                sees_caller: has_link,
            });
            // If the function returns this early, one probe serves for both its entry and its exit.
            let is_last = instruction.flow_control() == FlowControl::Return && !on_top;
            if let Some(here) = here.filter(|_| is_emulated(instruction) || is_last) {
                return Ok(here);
            }
            best = best.or(here);
            has_link &= !touches_link_register(instruction);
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
}
