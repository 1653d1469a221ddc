//! Chooses the instructions at which a function is seen to end, without touching its return address.
//!
//! The kernel has to single-step a `ret`. Where every way to one passes a branch shortly before, the probes go there.

use super::{
    body::{Body, Neighbours, Spot, Unfit, falls_through},
    entrances::NEARBY,
    instructions::{is_emulated, is_padding, place_before},
    linked_callee,
};
use crate::elf::{Base, Image};
use iced_x86::{ConditionCode, FlowControl, Instruction};
use rustc_hash::FxHashSet;

const NEVER_RETURN: [&str; 6] = ["__stack_chk_fail", "__assert_fail", "abort", "exit", "__cxa_throw", "_Unwind_Resume"];
/// Above this many instructions the search for loops costs more than it is likely to save.
const MAX_SEARCH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Return,
    /// If the condition holds that the processor gives this number.
    ReturnIf(u8),
    /// A tail call, to this address of the file or to somewhere else.
    Jump(Option<u64>),
}

impl Body {
    pub fn exits(&self, image: &Image<'_>, neighbours: &Neighbours) -> Result<Vec<(Spot, Exit)>, Unfit> {
        let mut exits = vec![];
        for (at, ret) in self.code.iter().enumerate().filter(|(_, next)| next.flow_control() == FlowControl::Return) {
            // An annotation must come before the end of its function.
            let is_free = |(spot, _): &(Spot, Exit)| !neighbours.usdt_probes.contains(&spot.address);
            match self.ways_to(image, at, neighbours).filter(|ways| ways.iter().all(is_free)) {
                Some(ways) => exits.extend(ways),
                None => exits.push((Spot::at_top(ret).ok_or(Unfit::Refused)?, Exit::Return)),
            }
        }
        for (jump, to) in &self.tail_calls {
            exits.push((Spot::at_top(jump).ok_or(Unfit::Refused)?, Exit::Jump(*to)));
        }
        Ok(exits)
    }

    /// An emulated instruction on each way to a `ret`, with only quiet ones after it. `None` if a way has none.
    fn ways_to(&self, image: &Image<'_>, ret: usize, neighbours: &Neighbours) -> Option<Vec<(Spot, Exit)>> {
        (!self.has_tables && self.code.len() <= MAX_SEARCH).then_some(())?;
        let (mut ways, mut place) = (vec![], (Base::StackPointer, 0));
        for at in (0..=ret).rev().take(NEARBY) {
            let here = &self.code[at];
            (here.ip() != self.entry && !neighbours.starts.contains(&here.ip())).then_some(())?;
            for branch in self.branches.get(&here.ip()).into_iter().flatten() {
                ways.push(self.way_from(branch, true, place)?);
            }
            let ends_here = |before: &&Instruction| before.next_ip() == here.ip() && falls_through(before);
            let never_returns = |call| linked_callee(image, call).is_some_and(|name| NEVER_RETURN.contains(&name));
            match self.code[..at].last().filter(ends_here) {
                // Only the unwinder can get to an instruction that nothing leads to.
                None => return (is_padding(here) || self.branches.contains_key(&here.ip())).then_some(ways),
                Some(call) if matches!(call.flow_control(), FlowControl::Call | FlowControl::IndirectCall) => {
                    return never_returns(call).then_some(ways);
                }
                Some(before) if is_emulated(before) => {
                    ways.push(self.way_from(before, false, place_before(before, place)?)?);
                    return Some(ways);
                }
                Some(before) => place = place_before(before, place).filter(|_| self.is_quiet(before))?,
            }
        }
        None
    }

    fn way_from(&self, instruction: &Instruction, is_taken: bool, place: (Base, i64)) -> Option<(Spot, Exit)> {
        let spot = Spot::new(instruction, place).filter(|spot| !spot.is_stepped)?;
        if !instruction.is_jcc_short_or_near() {
            return Some((spot, Exit::Return));
        }
        let is_tail_call = self.tail_calls.iter().any(|(jump, _)| jump.ip() == instruction.ip());
        let condition = instruction.condition_code() as u8 - ConditionCode::o as u8;
        (!is_tail_call && !self.is_in_loop(instruction))
            .then_some((spot, Exit::ReturnIf(condition ^ u8::from(!is_taken))))
    }

    fn is_in_loop(&self, start: &Instruction) -> bool {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![start]);
        while let Some(instruction) = pending.pop() {
            let is_branch =
                matches!(instruction.flow_control(), FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch);
            let successors = [
                falls_through(instruction).then(|| instruction.next_ip()),
                is_branch.then(|| instruction.near_branch_target()),
            ];
            let unseen = successors.into_iter().flatten().filter(|&next| seen.insert(next));
            pending.extend(unseen.filter_map(|next| self.code.get(self.index(next)?)));
        }
        seen.contains(&start.ip())
    }
}
