// SPDX-License-Identifier: MIT OR GPL-2.0
// Everything that the BPF programs know about x86-64: registers, calling conventions, system call numbers and memory
// ordering. A header for another processor must define the same names.
#pragma once
#include "call.h"
#include "verifier.h"

// Version 3 of BPF's instruction set has no fence, so a program has the memory ordering of the processor that runs it.
// x86-64 can only move a load ahead of an earlier store, so both fences just have to restrain the compiler. The
// programs use `__sync` builtins on counters for their atomicity alone, and rely on no ordering from them.

/// Keeps earlier loads and stores ahead of later stores.
#define release_fence() asm volatile("" ::: "memory")
/// Keeps earlier loads ahead of later loads and stores.
#define acquire_fence() asm volatile("" ::: "memory")

enum { SYSCALL_MMAP = 9, SYSCALL_MUNMAP = 11, SYSCALL_PRCTL = 157, SYSCALL_SECCOMP = 317 };

/// The processor-specific part of `task_struct`.
struct thread_struct {
    unsigned long fsbase;
} __attribute__((preserve_access_index));

#define thread_pointer(task) ((task)->thread.fsbase)

/// The kernel's `pt_regs`.
struct registers {
    __u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, syscall, ip, cs, flags, sp, ss;
};

#define instruction_pointer(registers) ((registers)->ip)
#define stack_pointer(registers) ((registers)->sp)
#define frame_pointer(registers) ((registers)->bp)
#define condition_flags(registers) ((registers)->flags)
#define return_value(registers) ((registers)->ax)
#define system_call_number(registers) ((registers)->syscall)
/// A 32-bit program numbers its system calls differently.
#define is_native_system_call(registers) ((__u16)(registers)->cs == 0x33)
/// Go 1.17 and later reserve a register for the goroutine's descriptor.
#define current_goroutine(registers) ((registers)->r14)

/// At a function's entry or at a tail call.
#define return_address_at(registers, slot) read_word(slot)
/// The register in which a call leaves the return address.
#define link_register(registers) 0
/// What the frame at the open call's place has for a return address now. The other arguments describe a later call.
#define stored_return_address(call, slot, frame, link, has_frame_records) read_word((call)->sp)

/// An integer argument at a function's entry. `nth` must be a constant: the verifier refuses a computed offset.
#define argument_register(r, nth) \
    ((nth) == 0   ? (r)->di       \
     : (nth) == 1 ? (r)->si       \
     : (nth) == 2 ? (r)->dx       \
     : (nth) == 3 ? (r)->cx       \
     : (nth) == 4 ? (r)->r8       \
                  : (r)->r9)
/// System calls differ from functions only in their fourth argument.
#define system_call_argument(r, nth) ((nth) == 3 ? (r)->r10 : argument_register(r, nth))

static __always_inline void copy_register_arguments(__u64 *to, const struct registers *registers) {
    to[0] = registers->di;
    to[1] = registers->si;
    to[2] = registers->dx;
    to[3] = registers->cx;
    to[4] = registers->r8;
    to[5] = registers->r9;
}

/// At a function's entry, copies the stack arguments to `call->arguments` and returns the return address. One read gets
/// both, and overwrites the slot of the last register argument, so `copy_register_arguments` must come afterwards.
static __always_inline __u64 read_stack_arguments(struct open_call *call, const struct plan *plan,
                                                  const struct registers *registers) {
    __u64 *stack = &call->arguments[REGISTER_ARGUMENTS - 1];
    __u64 words = plan->arguments > REGISTER_ARGUMENTS ? plan->arguments - REGISTER_ARGUMENTS : 0;
    hide_value(words);
    if (words > 1) {
        read_user(stack, SLOT_BYTES + (words & 7) * 8, call->sp);
        return *stack;
    }
    // A hardened kernel checks a read into a map at length, but a read onto the BPF stack hardly at all.
    __u64 near[2] = {};
    read_user(near, SLOT_BYTES + words * 8, call->sp);
    stack[1] = near[1];
    return near[0];
}

/// The value of a general-purpose register, by the number that encodes it in instructions.
static __always_inline __u64 register_value(const struct registers *r, __u32 number) {
    __u64 all[16] = {r->ax, r->cx, r->dx,  r->bx,  r->sp,  r->bp,  r->si,  r->di,
                     r->r8, r->r9, r->r10, r->r11, r->r12, r->r13, r->r14, r->r15};
    return all[number & 15];
}

/// At the `jbe` of Go's stack check: whether the stack is large enough, so that the function's body runs.
static __always_inline int passes_go_stack_check(const struct registers *registers) {
    enum { CONDITION_ABOVE = 7 };
    return is_condition_true(condition_flags(registers), CONDITION_ABOVE);
}
