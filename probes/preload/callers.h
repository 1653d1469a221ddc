// SPDX-License-Identifier: MIT OR GPL-2.0
// Finds where a Fortran program called MPI, by unwinding the frames of the Fortran binding in between.
#pragma once
#include "arguments.h"

static const struct binding_frame *binding_frame_at(__u64 address) {
    const struct binding_return *all = (void *)(table + 1);
    __u32 count = table->return_count;
    if (address < all[0].address || address > all[count - 1].address) return 0;
    for (__u32 half; (half = count / 2); count -= half) all += all[half].address <= address ? half : 0;
    return all->address == address ? &all->frame : 0;
}

static void skip_bindings(struct open_call *call, __u64 frame_pointer) {
    __u64 sp = call->sp + SLOT_BYTES;
    const struct binding_frame *frame;
    for (int depth = 0; depth < MAX_BINDING_DEPTH && (frame = binding_frame_at(call->origin.caller)); depth++) {
        sp = (frame->from_frame_pointer ? frame_pointer : sp) + frame->bytes;
        call->origin.caller = without_signature(read_word(sp - frame->saved_return_address));
        if (frame->saved_frame_pointer) frame_pointer = read_word(sp - frame->saved_frame_pointer);
    }
}
