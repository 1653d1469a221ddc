// SPDX-License-Identifier: MIT OR GPL-2.0
// How a hook in a trampoline reaches C code on AArch64. `binary/src/arch/aarch64/trampoline.rs` has the other side, and
// `x86_64_hooks.h` says what each name is for.
#pragma once
#include "trampolines.h"

#define KEEPS_FIRST_ARGUMENT 0

/// The stack after `hook_handler` has pushed the registers. The trampoline itself has pushed the last two.
struct registers {
    __u64 x[29], flags, frame_pointer;
    const __u32 *return_address;
    __u64 x16, link;
};

/// The hook's call is followed by an instruction whose constant is the distance back to the record.
static inline const struct hook_record *record_of(const struct registers *registers) {
    return (const void *)registers->return_address - (*registers->return_address >> 5 & 0xffff);
}

static inline __u64 stack_pointer(const struct registers *registers) { return (__u64)(registers + 1); }

#define frame_pointer(registers) ((registers)->frame_pointer)
#define argument_register(registers, nth) ((registers)->x[nth])
#define return_value(registers) ((registers)->x[0])
#define system_call_argument(registers, nth) argument_register(registers, nth)
#define condition_flags(registers) ((registers)->flags)
#define return_address_at(registers, slot) without_signature((registers)->link)

static inline __u64 register_value(const struct registers *registers, __u32 number) {
    switch (number %= 32) {
        case 16:
            return registers->x16;
        case 29:
            return registers->frame_pointer;
        case 30:
            return registers->link;
        case 31:
            return stack_pointer(registers);
    }
    return registers->x[number];
}

/// The trampoline tests `x16` before it restores that.
static inline void return_unless_zero(struct registers *registers, __u64 result) {
    registers->x[16] = result;
    if (result) registers->x[0] = result;
}

struct trampoline_table {
    __u8 common[16];
    struct __attribute__((packed)) {
        __u32 bytes, common_distance;
        __u64 start, length;
        __u8 rules[13];
        __u64 original;
        __u8 padding[3];
    } entry;
};

/// Makes the trampoline look like a signal handler that has interrupted the `original` instruction. The top of the
/// frame is put two words too high, since the unwinder tells frames apart by their tops. `x30` may have that
/// instruction's own return address, so the column for signal frames gets the instruction's address.
static inline void fill_trampoline_table(struct trampoline_table *table, __u64 address, __u64 original, __u32 depth) {
    enum { DEFINE_TOP = 0x0c, VALUE_AT_OFFSET = 0x14, VALUE_OF_EXPRESSION = 0x16, CONSTANT = 0x0e, AT_OFFSET = 0x80 };
    enum { LINK = 30, SP = 31, SIGNAL_COLUMN = 96 };
    *table = (struct trampoline_table){
        {12, 0, 0, 0, 0, 0, 0, 0, 1, 'S', 0, 1, 0x78, SIGNAL_COLUMN},
        {sizeof table->entry - 4, sizeof table->common + 4, address, 1,
         {DEFINE_TOP, SP, depth + 16, VALUE_AT_OFFSET, SP, 2, depth ? AT_OFFSET | LINK : 0, depth ? 3 : 0, 0,
          VALUE_OF_EXPRESSION, SIGNAL_COLUMN, 9, CONSTANT}, original},
    };
}

static __attribute__((used)) void call_keeping_vector_registers(void (*work)(void *), void *argument) {
    call_keeping_registers(work, argument, has_sve(), 0);
}

// clang-format off
asm(".macro move_registers operation\n"
    "  move_arguments \\operation, sp\n"
    "  \\operation x8, x9, [sp, 64]\n"
    "  \\operation x10, x11, [sp, 80]\n"
    "  \\operation x12, x13, [sp, 96]\n"
    "  \\operation x14, x15, [sp, 112]\n"
    "  \\operation x16, x17, [sp, 128]\n"
    "  \\operation x18, x19, [sp, 144]\n"
    ".endm\n"

    ".text\n"
    ".type call_on_stack, %function\n"
    "call_on_stack:\n"
    "  .cfi_startproc\n"
    "  push_frame 16\n"
    "  ldr x9, =" NUMBER(AREA_MAGIC) "\n"
    "  stp x9, x29, [x2, -16]!\n"
    "  mov sp, x2\n"
    "  bl call_keeping_vector_registers\n"
    "  mov sp, x29\n"
    "  pop_frame 16\n"
    "  ret\n"
    "  .cfi_endproc\n"
    ".size call_on_stack, . - call_on_stack\n"
    ".ltorg\n"

    "define_call on_hook\n"

    ".p2align 4\n"
    ".type hook_handler, %function\n"
    "hook_handler:\n"
    "  .cfi_startproc\n"
    "  push_frame 256\n"
    "  move_registers stp\n"
    "  stp x20, x21, [sp, 160]\n"
    "  stp x22, x23, [sp, 176]\n"
    "  stp x24, x25, [sp, 192]\n"
    "  stp x26, x27, [sp, 208]\n"
    "  mrs x0, nzcv\n"
    "  stp x28, x0, [sp, 224]\n"
    "  mov x0, sp\n"
    "  bl call_on_hook\n"
    "  ldr x0, [sp, 232]\n"
    "  msr nzcv, x0\n"
    "  move_registers ldp\n"
    "  pop_frame 256\n"
    "  ret\n"
    "  .cfi_endproc\n"
    ".size hook_handler, . - hook_handler\n");
// clang-format on
