// SPDX-License-Identifier: MIT OR GPL-2.0
// All that the probes know of the processor and its calling conventions.
#pragma once
#include "kernel.h"

#define REGISTER_ARGUMENTS 6

#define USER_ADDRESS_END (1ull << 47)
#define SYSCALL_MMAP 9
#define SYSCALL_MUNMAP 11

struct registers {
    __u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, syscall, ip, cs, flags, sp, ss;
};

static __always_inline void copy_register_arguments(__u64 *to, const struct registers *registers) {
    to[0] = registers->di;
    to[1] = registers->si;
    to[2] = registers->dx;
    to[3] = registers->cx;
    to[4] = registers->r8;
    to[5] = registers->r9;
}

/// The descriptor that the task is mapping as code, or -1. If it is unmapping, that address goes to `unmapped`.
static __always_inline int descriptor_mapped_as_code(struct task_struct *task, __u64 *unmapped) {
    enum { PROT_EXEC = 4, MAP_ANONYMOUS = 0x20 };
    const struct registers *registers = (void *)bpf_task_pt_regs(task);
    if (registers->syscall == SYSCALL_MUNMAP) *unmapped = registers->di;
    int is_code = registers->syscall == SYSCALL_MMAP && registers->dx & PROT_EXEC && !(registers->r10 & MAP_ANONYMOUS);
    return is_code ? registers->r8 : -1;
}

/// By the number that instructions give it.
static __always_inline __u64 register_value(const struct registers *r, __u32 number) {
    __u64 all[16] = {r->ax, r->cx, r->dx,  r->bx,  r->sp,  r->bp,  r->si,  r->di,
                     r->r8, r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15};
    return all[number & 15];
}

#define CONDITION_ABOVE 7

/// Whether a conditional jump with this condition code is taken.
static __always_inline int condition_holds(const struct registers *registers, __u32 code) {
    __u32 flags = registers->flags;
    __u32 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
    __u32 overflow = flags >> 11 & 1, less = sign ^ overflow;
    __u32 all = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 | less << 6 |
                (less | zero) << 7;
    return (all >> (code >> 1 & 7) ^ code) & 1;
}
