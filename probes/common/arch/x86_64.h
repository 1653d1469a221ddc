// SPDX-License-Identifier: MIT OR GPL-2.0
// Constants of x86-64 and its System V calling convention that both kinds of probe, and the Rust code, rely on.
#pragma once

/// The smallest and the largest page that a kernel may have.
#define PAGE_BYTES 4096
#define MAX_PAGE_BYTES 4096
/// User space ends below this address, unless a process asks the kernel for more.
#define USER_ADDRESS_END (1ull << 47)
/// How far the stack pointer at a function's entry is above its slot.
#define SLOT_DEPTH 0
/// How many integer arguments are passed in registers. The others follow the return address on the stack.
#define REGISTER_ARGUMENTS 6
/// How many bits the number of a general-purpose register takes in a cookie.
#define REGISTER_NUMBER_BITS 4
/// The general-purpose registers and the instruction pointer.
#define SAMPLED_REGISTERS 17
/// How far trampolines may be from the code that they serve. This leaves room for the rest of that code's file.
#define AREA_REACH (1 << 30)

#define without_signature(address) (address)

/// Whether a conditional jump with this condition code is taken.
static inline __attribute__((always_inline)) int is_condition_true(unsigned flags, unsigned code) {
    unsigned carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
    unsigned overflow = flags >> 11 & 1, less = sign ^ overflow;
    unsigned all = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 | less << 6 |
                   (less | zero) << 7;
    return (all >> (code >> 1 & 7) ^ code) & 1;
}
