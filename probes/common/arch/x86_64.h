// SPDX-License-Identifier: MIT OR GPL-2.0
// Constants of x86-64 and its System V calling convention that both kinds of probe, and the Rust code, rely on.
#pragma once

#define PAGE_BYTES 4096
/// User space ends below this address, unless a process asks the kernel for more.
#define USER_ADDRESS_END (1ull << 47)
/// How many bytes a call pushes onto the stack, and a return pops.
#define RETURN_ADDRESS_BYTES 8
/// How many integer arguments are passed in registers. The others follow the return address on the stack.
#define REGISTER_ARGUMENTS 6
/// The argument `nth` from REGISTER_ARGUMENTS on, for a hit whose `slot` is the stack address of the return address.
#define late_argument(hit, nth) read_word((hit)->slot + RETURN_ADDRESS_BYTES + 8 * ((nth) - REGISTER_ARGUMENTS))
/// How many bits the number of a general-purpose register takes in a cookie.
#define REGISTER_NUMBER_BITS 4
/// The general-purpose registers and the instruction pointer.
#define SAMPLED_REGISTERS 17

/// Whether a conditional jump with this condition code is taken.
static inline __attribute__((always_inline)) int is_condition_true(unsigned flags, unsigned code) {
    unsigned carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
    unsigned overflow = flags >> 11 & 1, less = sign ^ overflow;
    unsigned all = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 | less << 6 |
                   (less | zero) << 7;
    return (all >> (code >> 1 & 7) ^ code) & 1;
}
