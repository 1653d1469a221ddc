//! The System V ABI for x86-64.

use gimli::{Register, Vendor, X86_64};
use object::{Architecture, elf};

/// The processor's name in messages.
pub const NAME: &str = "x86-64";
pub const ARCHITECTURE: Architecture = Architecture::X86_64;
/// The largest page that a kernel may have.
pub const PAGE_BYTES: u64 = 4096;
pub const DWARF_VENDOR: Vendor = Vendor::Default;

/// The relocation that stores a symbol's address in the global offset table.
pub const GOT_RELOCATION: u32 = elf::R_X86_64_GLOB_DAT;
/// The relocation that stores the address to which a stub in the PLT jumps.
pub const PLT_RELOCATION: u32 = elf::R_X86_64_JUMP_SLOT;

/// The general-purpose registers and the return address, which have the lowest DWARF numbers.
pub const REGISTER_COUNT: usize = 17;
pub const STACK_POINTER: Register = X86_64::RSP;
pub const FRAME_POINTER: Register = X86_64::RBP;
pub const RETURN_ADDRESS: Register = X86_64::RA;
pub const INSTRUCTION_POINTER: Register = X86_64::RA;
/// The register in which a call leaves the return address.
pub const LINK_REGISTER: Option<Register> = None;
/// The bits of a return address that are not its signature.
pub const ADDRESS_MASK: u64 = u64::MAX;

/// `rdi`, `rsi`, `rdx`, `rcx`, `r8` and `r9`.
pub const ARGUMENT_REGISTERS: [usize; 6] = [5, 4, 1, 2, 8, 9];
pub const RESULT_REGISTER: usize = 0;
pub const SYSTEM_CALL_NUMBER: usize = 0;
/// Whether the register with a system call's first argument still has it after the call.
pub const KEEPS_FIRST_ARGUMENT: bool = true;

/// `mov rax, 15; syscall`: the code that a signal handler returns to.
pub const SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// If that code has no unwind table: how far above its stack pointer the interrupted registers are, in DWARF's order.
pub const SIGNAL_REGISTERS_AT: Option<i64> = None;

/// Whether a function must preserve the register with this DWARF number: `rbx`, `rbp`, and `r12` to `r15`.
pub fn is_callee_saved(number: usize) -> bool {
    matches!(number, 3 | 6 | 12..=15)
}

/// How many bytes a call pushes onto the stack.
pub const RETURN_ADDRESS_BYTES: u32 = 8;

/// The instruction that the kernel writes for a uprobe.
///
/// When any tracer removes a uprobe from a file, the kernel looks for this byte at that instruction in every process that
/// has had uprobes, and puts the file's byte in its place. So no jump may have it where an instruction began.
pub const BREAKPOINT: u8 = 0xcc;
