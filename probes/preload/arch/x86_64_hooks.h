// SPDX-License-Identifier: MIT OR GPL-2.0
// How a hook in a trampoline reaches C code on x86-64. `binary/src/arch/x86_64/patch/trampoline.rs` has the other side.
#pragma once
#include <cpuid.h>

#include "trampolines.h"

/// A hook moves the stack pointer past this many bytes, which the patched function may be using.
#define RED_ZONE_BYTES 128
/// Room for the x87, SSE, AVX and AVX-512 registers.
#define VECTOR_STATE_BYTES 2688
#define VECTOR_STATE_MASK 0xe7
/// Whether the register with a system call's first argument still has it after the call.
#define KEEPS_FIRST_ARGUMENT 1

/// The stack after `hook_handler` has pushed the registers. They are in the order of their numbers in instructions.
struct registers {
    __u64 ax, cx, dx, bx;
    /// In place of `rsp`: the overflow flag in the lowest byte, and what `lahf` gives in the next.
    __u64 flags;
    __u64 bp, si, di, numbered[8];
    const __u8 *return_address;
};

/// The hook's call is followed by a `nop` whose operand is the distance back to the record.
static inline const struct hook_record *record_of(const struct registers *registers) {
    __u32 distance;
    __builtin_memcpy(&distance, registers->return_address + 3, sizeof distance);
    return (const void *)(registers->return_address - distance);
}

static inline __u64 stack_pointer(const struct registers *registers) {
    return (__u64)(registers + 1) + RED_ZONE_BYTES;
}

#define frame_pointer(registers) ((registers)->bp)
/// At a function's entry or at a tail call.
#define return_address_at(registers, slot) (*(const __u64 *)(slot))
#define return_value(registers) ((registers)->ax)
#define argument_register(registers, nth) register_value(registers, (const __u8[]){7, 6, 2, 1, 8, 9}[nth])
/// System calls differ from functions only in their fourth argument.
#define system_call_argument(registers, nth) ((nth) == 3 ? register_value(registers, 10) : argument_register(registers, nth))
#define condition_flags(registers) (((registers)->flags >> 8 & 0xff) | ((registers)->flags & 1) << 11)

static inline __u64 register_value(const struct registers *registers, __u32 number) {
    return number % 16 == 4 ? stack_pointer(registers) : ((const __u64 *)registers)[number % 16];
}

/// For a hook that may return from its function, which it does if `result` is not 0. The zero flag says which.
static inline void return_unless_zero(struct registers *registers, __u64 result) {
    enum { ZERO_FLAG = 0x40 << 8 };
    registers->flags = result ? 0 : ZERO_FLAG;
    if (result) registers->ax = result;
}

/// An unwind table for one instruction of a trampoline.
struct trampoline_table {
    __u8 common[16];
    struct __attribute__((packed)) {
        __u32 bytes, common_distance;
        __u64 start, length;
        __u8 rules[11];
        __u64 original;
        __u8 padding[5];
    } entry;
};

/// Makes the trampoline look like a signal handler that has interrupted the `original` instruction. The top of the
/// frame is put one word too high, since the unwinder tells frames apart by their tops.
static inline void fill_trampoline_table(struct trampoline_table *table, __u64 address, __u64 original, __u32 depth) {
    enum { DEFINE_TOP = 0x0c, VALUE_AT_OFFSET = 0x14, VALUE_OF_EXPRESSION = 0x16, CONSTANT = 0x0e, SP = 7, IP = 16 };
    __u32 top = depth + 8;
    *table = (struct trampoline_table){
        {12, 0, 0, 0, 0, 0, 0, 0, 1, 'S', 0, 1, 0x78, IP},
        {sizeof table->entry - 4, sizeof table->common + 4, address, 1,
         {DEFINE_TOP, SP, 0x80 | top, top >> 7, VALUE_AT_OFFSET, SP, 1, VALUE_OF_EXPRESSION, IP, 9, CONSTANT}, original},
    };
}

/// Calls a function that may use the C library, and so change vector registers.
static __attribute__((used)) void call_keeping_vector_registers(void (*work)(void *), void *argument) {
    static int has_xsave = -1;
    unsigned unused, features;
    if (has_xsave < 0) has_xsave = __get_cpuid(1, &unused, &unused, &features, &unused) && features & bit_OSXSAVE;
    _Alignas(64) __u8 state[VECTOR_STATE_BYTES];
    // `xsave` leaves most of its header as it is, and `xrstor` demands zeros there.
    memset(state + 512, 0, 64);
    if (has_xsave)
        asm volatile("xsave64 %0" : "+m"(state) : "a"(VECTOR_STATE_MASK), "d"(0));
    else
        asm volatile("fxsave64 %0" : "+m"(state));
    work(argument);
    if (has_xsave)
        asm volatile("xrstor64 %0" : : "m"(state), "a"(VECTOR_STATE_MASK), "d"(0));
    else
        asm volatile("fxrstor64 %0" : : "m"(state));
}

// clang-format off
asm(".text\n"
    ".type call_on_stack, @function\n"
    "call_on_stack:\n"
    "  .cfi_startproc\n"
    "  push %rbp\n"
    "  .cfi_adjust_cfa_offset 8\n"
    "  .cfi_rel_offset rbp, 0\n"
    "  mov %rsp, %rbp\n"
    "  .cfi_def_cfa_register rbp\n"
    "  mov %rdx, %rsp\n"
    "  push %rbp\n"
    "  movabs $" NUMBER(AREA_MAGIC) ", %rax\n"
    "  push %rax\n"
    "  call call_keeping_vector_registers\n"
    "  leave\n"
    "  .cfi_def_cfa rsp, 8\n"
    "  ret\n"
    "  .cfi_endproc\n"
    ".size call_on_stack, . - call_on_stack\n"

    ".p2align 4\n"
    ".type hook_handler, @function\n"
    "hook_handler:\n"
    "  .cfi_startproc\n"
    "  endbr64\n"
    "  .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbp, rbx, rdx, rcx, rax\n"
    "    push %\\register\n"
    "    .cfi_adjust_cfa_offset 8\n"
    "  .endr\n"
    "  lahf\n"
    "  seto %al\n"
    "  mov %rax, 32(%rsp)\n"
    "  .cfi_rel_offset rbx, 24\n"
    "  mov %rsp, %rbx\n"
    "  .cfi_def_cfa_register rbx\n"
    "  and $-16, %rsp\n"
    "  mov %rbx, %rdi\n"
    "  call on_hook\n"
    "  mov %rbx, %rsp\n"
    "  .cfi_def_cfa_register rsp\n"
    "  mov 32(%rsp), %rax\n"
    "  add $127, %al\n"
    "  sahf\n"
    "  .irp register, rax, rcx, rdx, rbx\n"
    "    pop %\\register\n"
    "    .cfi_adjust_cfa_offset -8\n"
    "  .endr\n"
    "  .cfi_restore rbx\n"
    "  lea 16(%rsp), %rsp\n"
    "  .cfi_adjust_cfa_offset -16\n"
    "  .irp register, rsi, rdi, r8, r9, r10, r11\n"
    "    pop %\\register\n"
    "    .cfi_adjust_cfa_offset -8\n"
    "  .endr\n"
    "  lea 32(%rsp), %rsp\n"
    "  .cfi_adjust_cfa_offset -32\n"
    "  ret $" NUMBER(RED_ZONE_BYTES) "\n"
    "  .cfi_endproc\n"
    ".size hook_handler, . - hook_handler\n");
// clang-format on
