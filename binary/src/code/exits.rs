//! Chooses the instructions for a function's exit probes, which leave its return address untouched.
//!
//! Where the kernel has to single-step a `ret`, it still emulates branches. If every path to such a `ret` passes a
//! branch shortly before it, the probes go on those branches.

use super::{
    body::{Body, CodeContext, ProbePoint, Unprobeable},
    entry_points::NEARBY,
    linking::linked_callee,
};
use crate::{
    arch::{FlowControl, Instruction, condition_of, falls_through, is_emulated, is_padding, place_before},
    elf::{Base, Image},
};
use rustc_hash::FxHashSet;

const NEVER_RETURN: [&str; 6] = ["__stack_chk_fail", "__assert_fail", "abort", "exit", "__cxa_throw", "_Unwind_Resume"];
/// In a function with more instructions than this, the search for loops costs more than it is likely to save.
const MAX_SEARCH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Return,
    /// The function returns if the condition with this condition code is true.
    ReturnIf(u8),
    /// A tail call, to this address in the file or to an unknown one.
    Jump(Option<u64>),
}

impl Body {
    pub fn exits(&self, image: &Image<'_>, neighbours: &CodeContext) -> Result<Vec<(ProbePoint, Exit)>, Unprobeable> {
        let mut exits = vec![];
        for (at, ret) in self.code.iter().enumerate().filter(|(_, next)| next.flow_control() == FlowControl::Return) {
            // An exit probe must not share an instruction with an annotation, whose event has to come first.
            let is_free = |(point, _): &(ProbePoint, Exit)| !neighbours.usdt_probes.contains(&point.address);
            let paths = (!is_emulated(ret)).then(|| self.paths_to(image, at, neighbours)).flatten();
            let before = self.code[..at].last().filter(|_| !self.branches.contains_key(&ret.ip()));
            match paths.filter(|paths| paths.iter().all(is_free)) {
                Some(paths) => exits.extend(paths),
                None => exits.push((ProbePoint::for_return(ret, before).ok_or(Unprobeable::Refused)?, Exit::Return)),
            }
        }
        for (jump, to) in &self.tail_calls {
            exits.push((ProbePoint::at_top(jump).ok_or(Unprobeable::Refused)?, Exit::Jump(*to)));
        }
        Ok(exits)
    }

    /// An emulated instruction on each path to a `ret`, after which nothing can fault. `None` if some path has none.
    fn paths_to(&self, image: &Image<'_>, ret: usize, neighbours: &CodeContext) -> Option<Vec<(ProbePoint, Exit)>> {
        (!self.has_tables && self.code.len() <= MAX_SEARCH).then_some(())?;
        let (mut paths, mut place) = (vec![], (Base::StackPointer, 0));
        for at in (0..=ret).rev().take(NEARBY) {
            let here = &self.code[at];
            (here.ip() != self.entry && !neighbours.starts.contains(&here.ip())).then_some(())?;
            for branch in self.branches.get(&here.ip()).into_iter().flatten() {
                paths.push(self.exit_at(branch, true, place)?);
            }
            let ends_here = |before: &&Instruction| before.next_ip() == here.ip() && falls_through(before);
            let never_returns = |call| linked_callee(image, call).is_some_and(|name| NEVER_RETURN.contains(&name));
            match self.code[..at].last().filter(ends_here) {
                // An instruction that no code leads to is reached only by the unwinder.
                None => return (is_padding(here) || self.branches.contains_key(&here.ip())).then_some(paths),
                Some(call) if matches!(call.flow_control(), FlowControl::Call | FlowControl::IndirectCall) => {
                    return never_returns(call).then_some(paths);
                }
                Some(before) if is_emulated(before) => {
                    paths.push(self.exit_at(before, false, place_before(before, place)?)?);
                    return Some(paths);
                }
                Some(before) => place = place_before(before, place).filter(|_| self.is_transparent(before))?,
            }
        }
        None
    }

    fn exit_at(&self, instruction: &Instruction, is_taken: bool, place: (Base, i64)) -> Option<(ProbePoint, Exit)> {
        let point = ProbePoint::new(instruction, place).filter(|point| !point.is_stepped)?;
        if instruction.flow_control() != FlowControl::ConditionalBranch {
            return Some((point, Exit::Return));
        }
        let is_tail_call = self.tail_calls.iter().any(|(jump, _)| jump.ip() == instruction.ip());
        let condition = condition_of(instruction)?;
        (!is_tail_call && !self.is_in_loop(instruction))
            .then_some((point, Exit::ReturnIf(condition ^ u8::from(!is_taken))))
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
