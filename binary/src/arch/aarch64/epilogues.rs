//! Unwinds code that has no unwind table, such as the PLT and the vDSO, by following it to its return.

use super::{
    decode::{INSTRUCTION_BYTES, instructions_from},
    encoding::{LINK, Operation, Register, STACK_POINTER},
    instructions::is_call,
    stack::stack_change,
};
use crate::elf::{CallerRule, Image};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

const MAX_INSTRUCTIONS: usize = 400;

/// What the code does on one path. Offsets count from the stack pointer at the path's start.
#[derive(Clone, Default)]
struct Path {
    stack_pointer: i64,
    /// Where each register is loaded from, if the path has not stored that word itself.
    restored: BTreeMap<Register, i64>,
    stored: FxHashSet<i64>,
    has_lost_link: bool,
}

pub fn rule_from_code(image: &Image<'_>, address: u64) -> Option<CallerRule> {
    // The address may be the one before a return address.
    let start = address.checked_next_multiple_of(INSTRUCTION_BYTES)?;
    let (mut seen, mut pending) =
        (FxHashSet::default(), vec![(start, Path { has_lost_link: start != address, ..Path::default() })]);
    while let Some((at, mut path)) = pending.pop() {
        for next in
            instructions_from(image, at).take_while(|next| seen.len() < MAX_INSTRUCTIONS && seen.insert(next.ip()))
        {
            match next.operation {
                // Stubs of the linker end in a jump through one of these two.
                Operation::Return(LINK) | Operation::JumpTo(16 | 17)
                    if !path.has_lost_link && path.stack_pointer >= 0 =>
                {
                    return Some(CallerRule::without_table(path.stack_pointer, path.restored.into_iter()));
                }
                Operation::JumpIf(target, _) => pending.push((target, path.clone())),
                Operation::Jump(target) => {
                    pending.push((target, path));
                    break;
                }
                Operation::Return(_) | Operation::JumpTo(_) | Operation::Trap => break,
                // A call that does not return has led into the next function.
                Operation::Store(access)
                    if path.has_lost_link && [Some(access.first), access.second].contains(&Some(LINK)) =>
                {
                    break;
                }
                Operation::Store(access) if access.base == STACK_POINTER => {
                    path.stored.extend(access.parts().into_iter().flatten().map(|(_, at)| path.stack_pointer + at));
                }
                Operation::Load(access) if access.base == STACK_POINTER => {
                    for (to, at) in access.parts().into_iter().flatten().map(|(to, at)| (to, path.stack_pointer + at)) {
                        path.restored.extend((!path.stored.contains(&at)).then_some((to, at)));
                        path.has_lost_link &= to != LINK;
                    }
                }
                _ => path.has_lost_link |= is_call(&next),
            }
            let Some(change) = stack_change(&next) else { break };
            path.stack_pointer += change;
        }
    }
    None
}
