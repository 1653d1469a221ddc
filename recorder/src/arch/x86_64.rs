//! x86-64 with the System V ABI.

use rtrace_binary::arch::register_number;

/// DWARF's number for `rsp`.
pub const STACK_POINTER: usize = 7;
/// DWARF's number for `rip`.
pub const INSTRUCTION_POINTER: usize = 16;
/// How many integer arguments are passed in registers.
pub const ARGUMENT_REGISTERS: usize = 6;
/// Debian's folder for this processor's libraries.
pub const MULTIARCH_FOLDER: &str = "/usr/lib/x86_64-linux-gnu";
/// The kernel's name for the clock source that reads the cycle counter.
pub const CYCLE_COUNTER_CLOCK_SOURCE: &str = "tsc";

const RETURN_ADDRESS_BYTES: u64 = 8;
const REGISTER_NUMBER_BITS: u32 = 4;

/// Where a call has stored its return address, given the caller's stack pointer.
pub fn return_address_slot(caller_stack_pointer: u64) -> u64 {
    caller_stack_pointer.wrapping_sub(RETURN_ADDRESS_BYTES)
}

/// Packs the registers of a USDT argument list, such as `8@%rdi 8@%rsi`, for a probe's cookie. The first argument gets
/// the lowest bits. `None` if an argument is not in a register.
pub fn annotation_registers(arguments: &str) -> Option<u32> {
    // A length of -1 means that the name ends at its NUL. So does any huge length, such as the stack pointer's value.
    let number = |operand| register_number(if operand == "$-1" { "rsp" } else { operand });
    let numbers = arguments.split_whitespace().map(|argument| number(argument.split_once('@')?.1));
    numbers.rev().try_fold(0, |all, one| Some(all << REGISTER_NUMBER_BITS | one?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_needs_its_arguments_in_registers() {
        assert_eq!(annotation_registers("8@%rdi 8@%rsi"), Some(0x67));
        assert_eq!(annotation_registers("8@%rdi -8@$-1"), Some(0x47));
        assert_eq!(annotation_registers("8@-16(%rbp)"), None);
    }
}
