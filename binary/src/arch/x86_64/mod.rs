//! All that the recorder knows of the processor's instructions and registers.

mod arguments;
mod body;
mod callers;
mod closed;
mod entrances;
mod escapes;
mod exits;
mod fields;
mod frames;
mod instructions;
mod sites;
mod tables;

pub use arguments::{Whereabouts, argument_in_caller, called_before, copies_in_callee};
pub use body::{Body, Neighbours, Spot, Unfit};
pub use callers::{CallSite, callees, calls_to, offsets_used_by, place_after};
pub use closed::Closures;
pub use entrances::{Entrance, after_mark, is_marked};
pub use escapes::{continuation, landings, return_addresses};
pub use exits::Exit;
pub use fields::{Field, data_used_by, field_returned_by, struct_returned_by};
pub use frames::{only_table_call, variable_passed_to};
pub use instructions::{is_nop_at, register_number};
pub use sites::{Place, PlaceKind, certain_exits, entry_place, exit_places};

use crate::elf::Image;
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

/// Ends where the bytes stop being code.
fn instructions_from(image: &Image<'_>, address: u64) -> impl Iterator<Item = Instruction> {
    let code = image.bytes_from(address).unwrap_or_default();
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().take_while(|next| !next.is_invalid())
}

/// Where a branch or call goes, through linkage stubs too; `None` if that is in another file or known only at run time.
fn destination(image: &Image<'_>, branch: &Instruction) -> Option<u64> {
    let through_slot =
        |jump: &Instruction| image.slots().get(&jump.ip_rel_memory_address()).filter(|slot| slot.is_linkage)?.target;
    if branch.op0_kind() != OpKind::NearBranch64 {
        return branch.is_ip_rel_memory_operand().then(|| through_slot(branch))?;
    }
    let target = branch.near_branch_target();
    let first = instructions_from(image, target).find(|next| next.mnemonic() != Mnemonic::Endbr64)?;
    if first.is_jmp_near_indirect() && first.is_ip_rel_memory_operand() { through_slot(&first) } else { Some(target) }
}

/// The name by which a branch or call goes through the linkage tables, if it does.
fn linked_callee<'a>(image: &Image<'a>, branch: &Instruction) -> Option<&'a str> {
    let jump = match branch.op0_kind() {
        OpKind::NearBranch64 => instructions_from(image, branch.near_branch_target())
            .find(|next| next.mnemonic() != Mnemonic::Endbr64)
            .filter(Instruction::is_jmp_near_indirect)?,
        _ => *branch,
    };
    image.slots().get(&jump.is_ip_rel_memory_operand().then(|| jump.ip_rel_memory_address())?)?.callee
}
