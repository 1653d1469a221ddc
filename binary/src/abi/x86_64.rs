//! The System V ABI for x86-64.

use gimli::{Register, RegisterRule, X86_64};
use object::{Architecture, elf};

/// The processor's name in messages.
pub const NAME: &str = "x86-64";
pub const ARCHITECTURE: Architecture = Architecture::X86_64;
pub const PAGE_BYTES: u64 = 4096;

/// The relocation that stores a symbol's address in the global offset table.
pub const GOT_RELOCATION: u32 = elf::R_X86_64_GLOB_DAT;
/// The relocation that stores the address to which a stub in the PLT jumps.
pub const PLT_RELOCATION: u32 = elf::R_X86_64_JUMP_SLOT;

/// The general-purpose registers and the return address, which have the lowest DWARF numbers.
pub const REGISTER_COUNT: usize = 17;
pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;

/// Whether a function must preserve the register with this DWARF number: `rbx`, `rbp`, and `r12` to `r15`.
pub fn is_callee_saved(number: usize) -> bool {
    matches!(number, 3 | 6 | 12..=15)
}

/// How many bytes a call pushes onto the stack.
pub const RETURN_ADDRESS_BYTES: u32 = 8;

/// Whether an unwind rule has the return address where a call leaves it.
pub fn has_usual_return_address(rule: &RegisterRule<usize>) -> bool {
    *rule == RegisterRule::Offset(-i64::from(RETURN_ADDRESS_BYTES))
}
