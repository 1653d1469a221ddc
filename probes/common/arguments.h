// SPDX-License-Identifier: MIT OR GPL-2.0
// Reads the arguments of the current MPI call, and the job's memory that they point to.
#pragma once
#include "platform.h"

static __always_inline __u64 argument(const struct thread *thread, __u8 position) {
    return thread->call.arguments[position & 15];
}

/// Returns 0 if the memory is unreadable.
static __always_inline __u64 read_word(__u64 from) {
    __u64 word;
    read_user(&word, sizeof word, from);
    return word;
}

/// Returns 0 if the memory is unreadable.
static __always_inline __s32 read_int(__u64 from) {
    __s32 value;
    read_user(&value, sizeof value, from);
    return value;
}

/// At a function's entry: an argument from a copy of the registers, or from the stack. `nth` must be a constant.
static __always_inline __u64 entry_argument(const __u64 *in_registers, __u64 slot, int nth) {
    return nth < REGISTER_ARGUMENTS ? in_registers[nth] : read_word(slot + SLOT_BYTES + 8 * (nth - REGISTER_ARGUMENTS));
}

/// Whether the call receives from `MPI_ANY_SOURCE` or with `MPI_ANY_TAG`.
static __always_inline int has_wildcard(const struct thread *thread, const struct library *library,
                                        const struct plan *plan) {
    return plan->at.source != ABSENT && ((__s32)argument(thread, plan->at.source) == library->any_source ||
                                         (__s32)argument(thread, plan->at.tag) == library->any_tag);
}
