// SPDX-License-Identifier: MIT OR GPL-2.0
// Everything that the BPF programs know about AArch64. `x86_64.h` says what each name is for.
#pragma once
#include "call.h"
#include "verifier.h"

// Version 3 of BPF's instruction set has no fence, but from Linux 5.18 on, an atomic exchange is a full barrier.
static __always_inline void full_fence(void) {
    __u64 unused = 0;
    asm volatile("" : : "r"(&unused) : "memory");
    __sync_lock_test_and_set(&unused, 0);
    asm volatile("" ::: "memory");
}

#define release_fence() full_fence()
#define acquire_fence() full_fence()

enum { SYSCALL_MMAP = 222, SYSCALL_MUNMAP = 215, SYSCALL_PRCTL = 167, SYSCALL_SECCOMP = 277 };

struct thread_struct {
    struct {
        unsigned long tp_value;
    } __attribute__((preserve_access_index)) uw;
} __attribute__((preserve_access_index));

#define thread_pointer(task) ((task)->thread.uw.tp_value)

struct registers {
    __u64 x[31], sp, pc, state, first_argument;
    __s32 syscall;
};

#define instruction_pointer(registers) ((registers)->pc)
#define stack_pointer(registers) ((registers)->sp)
#define frame_pointer(registers) ((registers)->x[29])
#define condition_flags(registers) ((registers)->state)
#define return_value(registers) ((registers)->x[0])
#define system_call_number(registers) ((registers)->syscall)
#define is_native_system_call(registers) (!((registers)->state & 0x10))
#define current_goroutine(registers) ((registers)->x[28])
#define argument_register(registers, nth) ((registers)->x[nth])
/// The result of a system call replaces its first argument, of which the kernel keeps a copy.
#define system_call_argument(registers, nth) ((nth) == 0 ? (registers)->first_argument : (registers)->x[nth])
#define link_register(registers) ((registers)->x[30])
#define return_address_at(registers, slot) without_signature((registers)->x[30])

static __always_inline void copy_register_arguments(__u64 *to, const struct registers *registers) {
#pragma unroll
    for (int nth = 0; nth < REGISTER_ARGUMENTS; nth++) to[nth] = registers->x[nth];
}

static __always_inline __u64 read_stack_arguments(struct open_call *call, const struct plan *plan,
                                                  const struct registers *registers) {
    __u64 words = plan->arguments > REGISTER_ARGUMENTS ? plan->arguments - REGISTER_ARGUMENTS : 0;
    hide_value(words);
    if (words) read_user(&call->arguments[REGISTER_ARGUMENTS], (words & 7) * 8, call->sp + SLOT_BYTES);
    return registers->x[30];
}

static __always_inline __u64 register_value(const struct registers *registers, __u32 number) {
    __u64 value = 0;
    // The verifier refuses a computed offset, and the stack has no room for a copy. `sp` is number 31.
    bpf_probe_read_kernel(&value, sizeof value, (const __u64 *)registers + number % 32);
    return value;
}

static __always_inline int passes_go_stack_check(const struct registers *registers) {
    enum { CONDITION_HIGHER = 8 };
    return is_condition_true(condition_flags(registers), CONDITION_HIGHER);
}

/// Each function saves its return address where it likes, so only the chain of frame records leads there. Where that
/// chain cannot be relied on, the open call is assumed to be there still.
static __always_inline __u64 stored_return_address(const struct open_call *call, __u64 slot, __u64 frame,
                                                   __u64 link, int has_frame_records) {
    enum { MAX_FRAMES = 64 };
    if (slot == call->sp) return without_signature(link);
    __u64 record[2] = {frame};
    for (int nth = 0; nth < MAX_FRAMES && has_frame_records && record[0] > slot; nth++) {
        if (record[0] > call->sp) return without_signature(record[1]);
        slot = record[0];
        read_user(record, sizeof record, slot);
    }
    return call->return_address;
}
