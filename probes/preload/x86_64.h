// SPDX-License-Identifier: MIT OR GPL-2.0
// All that the in-process probes know of the processor: its counter, its relocations, and the ways into the library.
#pragma once
#include <elf.h>

#include "feed.h"

#define STUB_BYTES 16
#define TEXT(value) #value
#define NUMBER(value) TEXT(value)

static inline __u64 read_ticks(void) { return __builtin_ia32_rdtsc(); }

/// Whether the loader has stored a symbol's address there.
static inline int is_address_slot(const Elf64_Rela *relocation) {
    __u32 type = ELF64_R_TYPE(relocation->r_info);
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
}

/// The stack, as a stub leaves it.
struct arrival {
    __u64 frame_pointer;
    __u64 in_registers[6];
    __u64 return_address;
    __u64 on_stack[MAX_ARGUMENTS - 6];
};

/// Both registers that an MPI function may return its result in.
struct result {
    long integer;
    double real;
};

static inline void copy_arguments(__u64 *to, const struct arrival *arrival) {
    __builtin_memcpy(to, arrival->in_registers, sizeof arrival->in_registers);
    __builtin_memcpy(to + 6, arrival->on_stack, sizeof arrival->on_stack);
}

/// No MPI function takes a floating-point argument, and none minds more arguments than it has.
static inline struct result call_with(__u64 function, const __u64 *a) {
    typedef __u64 W;
    return ((struct result(*)(W, W, W, W, W, W, W, W, W, W, W, W, W))function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6],
                                                                               a[7], a[8], a[9], a[10], a[11], a[12]);
}

/// One for each hook. It calls `intercept` with its number and the `arrival`.
extern const char stubs[MAX_HOOKS][STUB_BYTES] __attribute__((visibility("hidden")));

// clang-format off
asm(".macro arrive\n"
    "  .irp register, r9, r8, rcx, rdx, rsi, rdi, rbp\n"
    "    push %\\register\n"
    "    .cfi_adjust_cfa_offset 8\n"
    "  .endr\n"
    ".endm\n"

    ".text\n"
    ".p2align 4\n"
    "stubs:\n"
    "  .cfi_startproc\n"
    "  .set .Lhook, 0\n"
    "  .rept " NUMBER(MAX_HOOKS) "\n"
    "    endbr64\n"
    "    mov $.Lhook, %r11d\n"
    "    jmp 1f\n"
    "    .p2align 4\n"
    "    .set .Lhook, .Lhook + 1\n"
    "  .endr\n"
    "1:arrive\n"
    "  mov %r11d, %edi\n"
    "  mov %rsp, %rsi\n"
    "  call intercept\n"
    "  add $56, %rsp\n"
    "  .cfi_adjust_cfa_offset -56\n"
    "  ret\n"
    "  .cfi_endproc\n"

    // The library's only symbols. Each asks `prepare` where to go on, and leaves no frame behind.
    ".irp name, MPI_Init, PMPI_Init, MPI_Init_thread, PMPI_Init_thread, MPI_Session_init, PMPI_Session_init\n"
    "  .pushsection .rodata\n"
    "2:.asciz \"\\name\"\n"
    "  .popsection\n"
    "  .globl \\name\n"
    "  .type \\name, @function\n"
    "\\name:\n"
    "  .cfi_startproc\n"
    "  endbr64\n"
    "  arrive\n"
    "  lea 2b(%rip), %rdi\n"
    "  call prepare\n"
    "  .irp register, rbp, rdi, rsi, rdx, rcx, r8, r9\n"
    "    pop %\\register\n"
    "    .cfi_adjust_cfa_offset -8\n"
    "  .endr\n"
    "  jmp *%rax\n"
    "  .cfi_endproc\n"
    ".endr\n");
// clang-format on
