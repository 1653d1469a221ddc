//! Follows branches and calls to their targets.

use crate::{
    arch::{Instruction, instructions_from, is_direct, slot_of, stub_slot},
    elf::Image,
};

/// The slot with the address at which a branch or call continues: its own, or that of the stub in the PLT that it leads to.
fn slot_behind(image: &Image<'_>, branch: &Instruction) -> Option<u64> {
    if is_direct(branch) { stub_slot(image, branch.near_branch_target()) } else { slot_of(branch) }
}

/// The target of a branch or call, also through the PLT. `None` if it is in another file, or known only at run time.
pub(super) fn destination(image: &Image<'_>, branch: &Instruction) -> Option<u64> {
    match slot_behind(image, branch) {
        Some(slot) => image.slots().get(&slot).filter(|slot| slot.is_linkage)?.target,
        None if is_direct(branch) => instructions_from(image, branch.near_branch_target()).next().map(|it| it.ip()),
        None => None,
    }
}

/// The name of the function that a branch or call reaches through the PLT or the GOT, if it uses either.
pub(super) fn linked_callee<'a>(image: &Image<'a>, branch: &Instruction) -> Option<&'a str> {
    image.slots().get(&slot_behind(image, branch)?)?.callee
}
