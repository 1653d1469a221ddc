// SPDX-License-Identifier: MIT OR GPL-2.0
// Finds where a Fortran program called MPI, by unwinding the frames of the Fortran binding in between.
#pragma once
#include "arguments.h"

/// The Fortran bindings of each process, by pid.
HASH(bindings, __u32, struct bindings, 16384);
HASH(binding_frames, __u64, struct binding_frame, 1 << 15);

static __always_inline struct binding_frame *binding_frame_at(const struct bindings *mapped, __u64 address) {
    for (int nth = 0; nth < MAX_BINDINGS; nth++) {
        const struct binding *binding = &mapped->all[nth];
        __u64 key = address + binding->to_key;
        if (address >= binding->start && address < binding->end) return bpf_map_lookup_elem(&binding_frames, &key);
    }
    return 0;
}

__noinline int skip_bindings(struct thread *thread, __u64 frame_pointer) {
    if (!thread) return 0;
    __u32 pid = thread->pid;
    struct bindings *mapped = bpf_map_lookup_elem(&bindings, &pid);
    __u64 sp = thread->call.sp + SLOT_BYTES;
    for (int depth = 0; mapped && depth < MAX_BINDING_DEPTH; depth++) {
        struct binding_frame *frame = binding_frame_at(mapped, thread->call.origin.caller);
        if (!frame) break;
        sp = (frame->from_frame_pointer ? frame_pointer : sp) + frame->bytes;
        thread->call.origin.caller = without_signature(read_word(sp - frame->saved_return_address));
        if (frame->saved_frame_pointer) frame_pointer = read_word(sp - frame->saved_frame_pointer);
    }
    return 0;
}
