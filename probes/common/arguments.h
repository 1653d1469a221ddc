// SPDX-License-Identifier: MIT OR GPL-2.0
// The open call's arguments, and what they point to.
#pragma once
#include "platform.h"

static __always_inline __u64 argument(const struct thread *thread, __u8 position) {
    return thread->call.arguments[position & 15];
}

/// 0 if unreadable.
static __always_inline __u64 read_word(__u64 from) {
    __u64 word;
    read_user(&word, sizeof word, from);
    return word;
}

/// 0 if unreadable.
static __always_inline __s32 read_int(__u64 from) {
    __s32 value;
    read_user(&value, sizeof value, from);
    return value;
}

static __always_inline int has_wildcard(const struct thread *thread, const struct library *library,
                                        const struct plan *plan) {
    return plan->at.source != ABSENT && ((__s32)argument(thread, plan->at.source) == library->any_source ||
                                         (__s32)argument(thread, plan->at.tag) == library->any_tag);
}
