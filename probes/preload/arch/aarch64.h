// SPDX-License-Identifier: MIT OR GPL-2.0
// Everything that the preloaded library knows about AArch64. `x86_64.h` says what each name is for.
#pragma once
#include <elf.h>
#include <ucontext.h>

#include "../entry_points.h"

#define FIRST_GLIBC "GLIBC_2.17"
#define VDSO_CLOCK "__kernel_clock_gettime"

/// Without the barrier, the counter may be read long before earlier instructions have finished.
static inline __u64 read_ticks(void) {
    __u64 ticks;
    asm volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}

/// The counter runs at anything from 25 MHz to 1 GHz.
static inline __u64 ticks_per_second(void) {
    __u64 rate;
    asm("mrs %0, cntfrq_el0" : "=r"(rate));
    return (__u32)rate;
}

static __always_inline int test_and_set_low_bit(__u64 *word) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    int was_set = __atomic_fetch_or(word, 1, __ATOMIC_RELAXED) & 1;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return was_set;
}

/// The kernel answers this read of a system register itself.
static inline int has_sve(void) {
    static volatile int answer = -1;
    if (answer < 0) {
        __u64 features;
        asm volatile("mrs %0, id_aa64pfr0_el1" : "=r"(features));
        answer = (features >> 32 & 15) != 0;
    }
    return answer;
}

/// Saves SVE's registers in `area`, or on the stack if that is null.
void call_keeping_registers(void (*work)(void *), void *argument, int has_sve, void *area) __attribute__((visibility("hidden")));

/// `words` are the number and the arguments. The result replaces the number.
static void make_system_call(void *words) {
    long *all = words;
    register long x8 asm("x8") = all[0], x0 asm("x0") = all[1], x1 asm("x1") = all[2], x2 asm("x2") = all[3];
    register long x3 asm("x3") = all[4], x4 asm("x4") = all[5], x5 asm("x5") = all[6];
    asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    all[0] = x0;
}

/// A system call clears SVE's predicates and all but the lowest bits of its vectors, which a hooked function may be using.
/// The job's stack may be a small one, so they go there only if no area is free or large enough.
static __attribute__((noinline)) void make_system_call_keeping_sve(long *words) {
    enum { AREAS = 64, AREA_VECTORS = 35, VECTOR_BYTES = 64 };
    static _Alignas(16) __u8 areas[AREAS][AREA_VECTORS * VECTOR_BYTES];
    static __u8 is_used[AREAS];
    __u64 vector_bytes, nth = 0;
    asm volatile(".arch_extension sve; rdvl %0, 1" : "=r"(vector_bytes));
    while (nth < AREAS && (vector_bytes > VECTOR_BYTES || __atomic_exchange_n(&is_used[nth], 1, __ATOMIC_ACQUIRE))) nth++;
    call_keeping_registers(make_system_call, words, 1, nth < AREAS ? areas[nth] : 0);
    if (nth < AREAS) __atomic_store_n(&is_used[nth], 0, __ATOMIC_RELEASE);
}

static inline long raw_system_call(long number, long a, long b, long c, long d, long e, long f) {
    long words[] = {number, a, b, c, d, e, f};
    has_sve() ? make_system_call_keeping_sve(words) : make_system_call(words);
    return words[0];
}

typedef __u64 __attribute__((aligned(1))) unaligned_word;

__attribute__((visibility("hidden"), used)) void *memcpy(void *to, const void *from, unsigned long bytes) {
    unsigned long at = 0;
    for (; at + 8 <= bytes; at += 8) *(unaligned_word *)(to + at) = *(const unaligned_word *)(from + at);
    for (; at < bytes; at++) ((char *)to)[at] = ((const char *)from)[at];
    return to;
}

__attribute__((visibility("hidden"), used)) void *memset(void *to, int byte, unsigned long bytes) {
    unsigned long at = 0;
    for (; at + 8 <= bytes; at += 8) *(unaligned_word *)(to + at) = (__u8)byte * 0x0101010101010101ull;
    for (; at < bytes; at++) ((char *)to)[at] = byte;
    return to;
}

static inline int is_address_slot(const Elf64_Rela *relocation) {
    __u32 type = ELF64_R_TYPE(relocation->r_info);
    return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT || type == R_AARCH64_ABS64;
}

static inline __u64 copy_interrupted_registers(__u64 *to, const ucontext_t *context) {
    for (int nth = 0; nth < 31; nth++) to[nth] = context->uc_mcontext.regs[nth];
    to[32] = context->uc_mcontext.pc;
    return to[31] = context->uc_mcontext.sp;
}

/// The stub's frame record is at the top of its frame, so the return address is in the slot.
struct saved_call {
    __u64 in_registers[REGISTER_ARGUMENTS];
    __u64 frame_pointer, return_address;
    __u64 on_stack[MAX_ARGUMENTS - REGISTER_ARGUMENTS];
};

/// `real` has the bits of `d0`.
struct result {
    long integer, real;
};

/// Other frames leave most of their memory as it is, so a return address in the slot proves little. The chain of frame
/// records must lead to the stub's, unless something has broken that chain.
static inline int may_be_inside(__u64 slot, const struct saved_call *saved) {
    const __u64 *record = &saved->frame_pointer;
    while (*record > (__u64)record && *record < slot && *record % 8 == 0) record = (const __u64 *)*record;
    return (__u64)(record + 1) == slot || *record < slot;
}

struct result call_with(__u64 function, const struct saved_call *saved) __attribute__((visibility("hidden")));

// clang-format off
asm(".macro push_frame bytes\n"
    "  sub sp, sp, \\bytes\n"
    "  .cfi_def_cfa_offset \\bytes\n"
    "  stp x29, x30, [sp, \\bytes - 16]\n"
    "  .cfi_offset x29, -16\n"
    "  .cfi_offset x30, -8\n"
    "  add x29, sp, \\bytes - 16\n"
    "  .cfi_def_cfa x29, 16\n"
    ".endm\n"
    ".macro pop_frame bytes\n"
    "  .cfi_def_cfa sp, \\bytes\n"
    "  ldp x29, x30, [sp, \\bytes - 16]\n"
    "  .cfi_restore x29\n"
    "  .cfi_restore x30\n"
    "  add sp, sp, \\bytes\n"
    "  .cfi_def_cfa_offset 0\n"
    ".endm\n"
    // Before version 15, clang describes no epilogue, in which an unwinder then skips a frame. This is that frame.
    ".macro define_call function\n"
    "  .type call_\\function, %function\n"
    "call_\\function:\n"
    "  .cfi_startproc\n"
    "  push_frame 16\n"
    "  bl \\function\n"
    "  pop_frame 16\n"
    "  ret\n"
    "  .cfi_endproc\n"
    "  .size call_\\function, . - call_\\function\n"
    ".endm\n"
    ".macro move_arguments operation, base\n"
    "  \\operation x0, x1, [\\base]\n"
    "  \\operation x2, x3, [\\base, 16]\n"
    "  \\operation x4, x5, [\\base, 32]\n"
    "  \\operation x6, x7, [\\base, 48]\n"
    ".endm\n"

    ".text\n"
    ".p2align 4\n"
    "stubs:\n"
    "  .cfi_startproc\n"
    "  .set .Lhook, 0\n"
    "  .rept " NUMBER(MAX_HOOKS) "\n"
    "    mov w17, .Lhook\n"
    "    b 1f\n"
    "    .p2align 4\n"
    "    .set .Lhook, .Lhook + 1\n"
    "  .endr\n"
    "1:push_frame 80\n"
    "  move_arguments stp, sp\n"
    "  mov w0, w17\n"
    "  mov x1, sp\n"
    "  bl call_intercept\n"
    "  fmov d0, x1\n"
    "  pop_frame 80\n"
    "  ret\n"
    "  .cfi_endproc\n"

    "define_call intercept\n"

    ".type call_with, %function\n"
    "call_with:\n"
    "  .cfi_startproc\n"
    "  push_frame 64\n"
    "  mov x16, x0\n"
    "  mov x17, x1\n"
    "  .irp offset, 0, 8, 16, 24, 32\n"
    "    ldr x0, [x17, 80 + \\offset]\n"
    "    str x0, [sp, \\offset]\n"
    "  .endr\n"
    "  move_arguments ldp, x17\n"
    "  blr x16\n"
    "  fmov x1, d0\n"
    "  pop_frame 64\n"
    "  ret\n"
    "  .cfi_endproc\n"
    ".size call_with, . - call_with\n"

    ".macro forward name, function, text=0\n"
    "  .globl \\name\n"
    "  .type \\name, %function\n"
    "\\name:\n"
    "own_\\name:\n"
    "  .cfi_startproc\n"
    "  push_frame 80\n"
    "  move_arguments stp, sp\n"
    "  .if \\text\n"
    "    .pushsection .rodata\n"
    "2:  .asciz \"\\name\"\n"
    "    .popsection\n"
    "    adr x0, 2b\n"
    "  .endif\n"
    "  bl \\function\n"
    "  mov x16, x0\n"
    "  move_arguments ldp, sp\n"
    "  pop_frame 80\n"
    "  br x16\n"
    "  .cfi_endproc\n"
    ".endm\n"
    FORWARDED_FUNCTIONS

    ".macro move_vectors operation\n"
    "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    "    \\operation q\\n, [sp, 16 * \\n]\n"
    "  .endr\n"
    ".endm\n"
    ".macro move_scalable_vectors operation\n"
    "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    "    \\operation z\\n, [x9, \\n, mul vl]\n"
    "  .endr\n"
    "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
    "    \\operation p\\n, [x3, \\n, mul vl]\n"
    "  .endr\n"
    ".endm\n"
    ".arch_extension sve\n"
    ".type call_keeping_registers, %function\n"
    "call_keeping_registers:\n"
    "  .cfi_startproc\n"
    "  push_frame 32\n"
    "  mrs x9, fpsr\n"
    "  str x9, [sp]\n"
    "  mov x16, x0\n"
    "  mov x0, x1\n"
    "  cbnz w2, 1f\n"
    "  sub sp, sp, 512\n"
    "  move_vectors str\n"
    "  blr x16\n"
    "  move_vectors ldr\n"
    "  b 2f\n"
    // The predicates and the first-fault register take the room of three vectors.
    "1:cbnz x3, 3f\n"
    "  addvl x3, sp, -32\n"
    "  addvl x3, x3, -3\n"
    "  mov sp, x3\n"
    "3:stur x3, [x29, -8]\n"
    "  addvl x9, x3, 3\n"
    "  move_scalable_vectors str\n"
    "  rdffr p0.b\n"
    "  str p0, [x3, 16, mul vl]\n"
    "  blr x16\n"
    "  ldur x3, [x29, -8]\n"
    "  ldr p0, [x3, 16, mul vl]\n"
    "  wrffr p0.b\n"
    "  addvl x9, x3, 3\n"
    "  move_scalable_vectors ldr\n"
    "2:sub sp, x29, 16\n"
    "  ldr x9, [sp]\n"
    "  msr fpsr, x9\n"
    "  pop_frame 32\n"
    "  ret\n"
    "  .cfi_endproc\n"
    ".size call_keeping_registers, . - call_keeping_registers\n");
// clang-format on
