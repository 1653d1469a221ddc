//! The procedure call standard for AArch64.

use gimli::{AArch64, Register, Vendor};
use object::{Architecture, elf};

/// The processor's name in messages.
pub const NAME: &str = "AArch64";
pub const ARCHITECTURE: Architecture = Architecture::Aarch64;
/// The largest page that a kernel may have.
pub const PAGE_BYTES: u64 = 64 << 10;
pub const DWARF_VENDOR: Vendor = Vendor::AArch64;

/// The relocation that stores a symbol's address in the global offset table.
pub const GOT_RELOCATION: u32 = elf::R_AARCH64_GLOB_DAT;
/// The relocation that stores the address to which a stub in the PLT jumps.
pub const PLT_RELOCATION: u32 = elf::R_AARCH64_JUMP_SLOT;

/// `x0` to `x30`, the stack pointer and the program counter, which have the lowest DWARF numbers.
pub const REGISTER_COUNT: usize = 33;
pub const STACK_POINTER: Register = AArch64::SP;
pub const FRAME_POINTER: Register = AArch64::X29;
pub const RETURN_ADDRESS: Register = AArch64::X30;
pub const INSTRUCTION_POINTER: Register = AArch64::PC;
/// The register in which a call leaves the return address.
pub const LINK_REGISTER: Option<Register> = Some(AArch64::X30);
/// The bits of a return address that are not its signature. The loader puts no code above them.
pub const ADDRESS_MASK: u64 = (1 << 48) - 1;

pub const ARGUMENT_REGISTERS: [usize; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
pub const RESULT_REGISTER: usize = 0;
pub const SYSTEM_CALL_NUMBER: usize = 8;
/// Whether the register with a system call's first argument still has it after the call.
pub const KEEPS_FIRST_ARGUMENT: bool = false;

/// `mov x8, 139; svc 0`: the code that a signal handler returns to.
pub const SIGNAL_RETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
/// If that code has no unwind table: how far above its stack pointer the interrupted registers are, in DWARF's order.
pub const SIGNAL_REGISTERS_AT: Option<i64> = Some(312);

/// Whether a function must preserve the register with this DWARF number.
pub fn is_callee_saved(number: usize) -> bool {
    matches!(number, 19..=29)
}

/// How many bytes a call pushes onto the stack.
pub const RETURN_ADDRESS_BYTES: u32 = 0;

pub const BREAKPOINT: u32 = 0xd420_00a0;
