// SPDX-License-Identifier: MIT OR GPL-2.0
// Reads the arguments that a stub has saved.
#pragma once
#include ARCH_HEADER

/// The stack address that identifies the call, as the BPF probes report it.
static inline __u64 return_address_slot(const struct saved_call *saved) { return (__u64)&saved->return_address; }

static inline __u64 *argument_slot(struct saved_call *saved, __u8 position) {
    return position < REGISTER_ARGUMENTS ? &saved->in_registers[position]
                                         : &saved->on_stack[position - REGISTER_ARGUMENTS];
}

/// Copies word by word, because a wider load of words that have just been stored stalls the processor.
static inline void copy_words(__u64 *to, const __u64 *from, int count) {
#pragma unroll
    for (int nth = 0; nth < count; nth++) to[nth] = ((const volatile __u64 *)from)[nth];
}

static inline void copy_arguments(__u64 *to, const __u64 *first, const __u64 *rest, __u8 count) {
    copy_words(to, first, REGISTER_ARGUMENTS);
    if (count > REGISTER_ARGUMENTS) copy_words(to + REGISTER_ARGUMENTS, rest, MAX_ARGUMENTS - REGISTER_ARGUMENTS);
}
