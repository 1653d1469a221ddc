// SPDX-License-Identifier: MIT OR GPL-2.0
// Everything that the preloaded library knows about x86-64: the cycle counter, relocation types, the calling
// convention, and the hand-written entry points. A header for another processor must define the same names.
#pragma once
#include <elf.h>
#include <ucontext.h>

#include "../entry_points.h"

/// The oldest symbol version, which every release of glibc has on this processor.
#define FIRST_GLIBC "GLIBC_2.2.5"

static inline __u64 read_ticks(void) { return __builtin_ia32_rdtsc(); }

/// Only the order of magnitude matters.
static inline __u64 ticks_per_second(void) { return 1ull << 31; }

/// Sets a word's lowest bit, and returns its old value. No signal can come in between. Other threads may only read.
static __always_inline int test_and_set_low_bit(__u64 *word) {
    int was_set;
    asm volatile("btsq $0, %0" : "+m"(*word), "=@ccc"(was_set) : : "memory");
    return was_set;
}

/// Makes a system call without the C library, which may be traced, and whose wrappers are thread cancellation points.
/// Returns a negative `errno` on failure.
static inline long raw_system_call(long number, long a, long b, long c, long d, long e, long f) {
    register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = f;
    asm volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return number;
}

// The compiler calls these two by itself. Those of the C library would change vector registers.
__attribute__((visibility("hidden"), used)) void *memcpy(void *to, const void *from, unsigned long bytes) {
    void *at = to;
    asm volatile("rep movsb" : "+D"(at), "+S"(from), "+c"(bytes) : : "memory");
    return to;
}

__attribute__((visibility("hidden"), used)) void *memset(void *to, int byte, unsigned long bytes) {
    void *at = to;
    asm volatile("rep stosb" : "+D"(at), "+c"(bytes) : "a"(byte) : "memory");
    return to;
}

/// The name of `clock_gettime` in the vDSO.
#define VDSO_CLOCK "__vdso_clock_gettime"

/// Whether the relocation makes the loader store a symbol's address.
static inline int is_address_slot(const Elf64_Rela *relocation) {
    __u32 type = ELF64_R_TYPE(relocation->r_info);
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || type == R_X86_64_64;
}

/// Copies the registers of a signal's context in the order of their DWARF numbers. Returns the stack pointer.
static inline __u64 copy_interrupted_registers(__u64 *to, const ucontext_t *context) {
    static const __u8 order[SAMPLED_REGISTERS] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                                  REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                                  REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
    for (int nth = 0; nth < SAMPLED_REGISTERS; nth++) to[nth] = context->uc_mcontext.gregs[order[nth]];
    return context->uc_mcontext.gregs[REG_RSP];
}

/// The stack of an intercepted call, after the stub has pushed the caller's registers.
struct saved_call {
    __u64 frame_pointer;
    __u64 in_registers[REGISTER_ARGUMENTS];
    __u64 return_address;
    __u64 on_stack[MAX_ARGUMENTS - REGISTER_ARGUMENTS];
};

/// Both registers that an MPI function may return its result in.
struct result {
    long integer;
    double real;
};

/// Whether a call may have been made inside the one whose stub's frame is at `slot`. Where the return address is still
/// there, it has.
static inline int may_be_inside(__u64 slot, const struct saved_call *saved) { return 1; }

/// Calls the real function. No MPI function takes a floating-point argument, and surplus arguments are harmless.
static inline struct result call_with(__u64 function, const struct saved_call *saved) {
    typedef __u64 W;
    const W *r = saved->in_registers, *s = saved->on_stack;
    return ((struct result (*)(W, W, W, W, W, W, W, W, W, W, W, W, W))function)(
        r[0], r[1], r[2], r[3], r[4], r[5], s[0], s[1], s[2], s[3], s[4], s[5], s[6]);
}

// clang-format off
asm(".macro save_registers\n"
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
    "1:save_registers\n"
    "  mov %r11d, %edi\n"
    "  mov %rsp, %rsi\n"
    "  call intercept\n"
    "  add $56, %rsp\n"
    "  .cfi_adjust_cfa_offset -56\n"
    "  ret\n"
    "  .cfi_endproc\n"

    // Exported functions. Each asks a C function where to continue, and jumps there without leaving a frame: the
    // result of `dlsym` depends on its caller, and `vfork` returns twice.
    ".macro forward name, function, text=0\n"
    "  .globl \\name\n"
    "  .type \\name, @function\n"
    "\\name:\n"
    "own_\\name:\n"
    "  .cfi_startproc\n"
    "  endbr64\n"
    "  save_registers\n"
    "  .if \\text\n"
    "    .pushsection .rodata\n"
    "2:  .asciz \"\\name\"\n"
    "    .popsection\n"
    "    lea 2b(%rip), %rdi\n"
    "  .endif\n"
    "  call \\function\n"
    "  .irp register, rbp, rdi, rsi, rdx, rcx, r8, r9\n"
    "    pop %\\register\n"
    "    .cfi_adjust_cfa_offset -8\n"
    "  .endr\n"
    "  jmp *%rax\n"
    "  .cfi_endproc\n"
    ".endm\n"
    FORWARDED_FUNCTIONS);
// clang-format on
