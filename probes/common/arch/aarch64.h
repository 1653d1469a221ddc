// SPDX-License-Identifier: MIT OR GPL-2.0
// Constants of AArch64 and its calling convention that both kinds of probe, and the Rust code, rely on.
#pragma once

/// The smallest and the largest page that a kernel may have.
#define PAGE_BYTES 4096
#define MAX_PAGE_BYTES 65536
/// User space ends below this address, unless a process asks the kernel for more.
#define USER_ADDRESS_END (1ull << 48)
/// How far the stack pointer at a function's entry is above its slot.
#define SLOT_DEPTH 8
/// How many integer arguments are passed in registers. The others follow the slot on the stack.
#define REGISTER_ARGUMENTS 8
/// How many bits the number of a general-purpose register takes in a cookie.
#define REGISTER_NUMBER_BITS 5
/// The general-purpose registers, the stack pointer and the instruction pointer.
#define SAMPLED_REGISTERS 33
/// How far trampolines may be from the code that they serve. A branch reaches 128 MB.
#define AREA_REACH (112 << 20)

/// A return address may be signed in the bits above USER_ADDRESS_END.
#define without_signature(address) ((address) & (USER_ADDRESS_END - 1))

/// Whether a conditional branch with this condition code is taken.
static inline __attribute__((always_inline)) int is_condition_true(unsigned flags, unsigned code) {
    unsigned negative = flags >> 31 & 1, zero = flags >> 30 & 1, carry = flags >> 29 & 1, overflow = flags >> 28 & 1;
    unsigned at_least = negative ^ overflow ^ 1;
    unsigned all = zero | carry << 1 | negative << 2 | overflow << 3 | (carry & ~zero) << 4 | at_least << 5 |
                   (at_least & ~zero) << 6;
    return (all >> (code >> 1 & 7) ^ code) & 1;
}
