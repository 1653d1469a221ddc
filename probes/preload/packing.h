// SPDX-License-Identifier: MIT OR GPL-2.0
// Packs records into the spool's format, so that the recorder only has to copy them. `docs/spool.md` describes the
// format.
#pragma once
#include "platform.h"

#define CALLER_ATTEMPTS 8

static __always_inline __u8 *put(__u8 *to, __u64 word) {
    __builtin_memcpy(to, &word, sizeof word);
    return to + sizeof word;
}

static __always_inline __u32 shape_of(enum kind kind, __u16 detail, __u32 body_words) {
    return detail | kind << 16 | (body_words + sizeof(struct header) / 8) << 24;
}

static __always_inline __u8 *pack_header(struct thread *thread, __u8 *to, __u32 shape, __u64 time) {
    __u64 step = time - thread->packed_time;
    thread->packed_time = time;
    return __builtin_expect(step < FAR_STEP, 1) ? put(to, shape | step << 32)
                                                : put(put(to, shape | (__u64)FAR_STEP << 32), time);
}

static __always_inline __u64 *model_for(struct thread *thread, __u32 shape) {
    struct model *model = &thread->models[shape * MODEL_HASH / (0x100000000 / MODELS)];
    if (__builtin_expect(model->shape != shape, 0)) *model = (struct model){shape};
    return model->words;
}

/// Packs up to eight words: a mask of those that differ from the model, then those words.
static __always_inline __u8 *pack_group(__u8 *mask, const __u64 *words, __u64 *model, __u32 count) {
    __u8 *to = mask + 1, changed = 0;
#pragma unroll
    for (__u32 nth = 0; nth < 8; nth++) {
        if (nth == count) break;
        if (words[nth] == model[nth]) continue;
        to = put(to, model[nth] = words[nth]);
        changed |= 1 << nth;
    }
    *mask = changed;
    return to;
}

/// Adds a return address to the set from which the recorder learns which call sites to look up.
static __attribute__((noinline)) void note_caller(struct thread *thread, __u64 address) {
    __u64 *set = (void *)thread + THREAD_BUFFER_CALLERS_AT, *slot;
    for (int attempt = 0; attempt < CALLER_ATTEMPTS; attempt++) {
        slot = &set[(address + attempt) % THREAD_BUFFER_CALLERS];
        if (*slot == address) return;
        if (!*slot) break;
    }
    store_relaxed(slot, address);
    store_release(&thread->thread_buffer.callers, thread->thread_buffer.callers + 1);
}

static __u8 *pack_record(struct thread *thread, __u8 *to, const struct header *header) {
    const __u64 *body = (void *)(header + 1);
    __u32 count = header->words - sizeof *header / 8, shape = shape_of(header->kind, header->detail, count);
    __u64 *model = count ? model_for(thread, shape) : 0;
    if (header->kind == KIND_CALL) note_caller(thread, ((struct call *)body)->caller);
    to = pack_header(thread, to, shape, header->time);
    for (__u32 at = 0; at < count; at += 8)
        to = pack_group(to, body + at, at < MODEL_WORDS ? model + at : (__u64[8]){}, count - at);
    return to;
}

/// Packs the open call's CALL record as `pack_record` would, without building the record first.
static __always_inline __u8 *pack_call(struct thread *thread, __u8 *to, __u32 arguments) {
    const __u64 *body = (void *)&thread->call.origin;
    __u32 count = sizeof(struct call) / 8 + arguments, shape = shape_of(KIND_CALL, thread->call.id, count);
    __u64 *model = model_for(thread, shape);
    if (((struct call *)model)->caller != thread->call.origin.caller) note_caller(thread, thread->call.origin.caller);
    to = pack_group(pack_header(thread, to, shape, thread->call.entered), body, model, count);
    return count > 8 ? pack_group(to, body + 8, model + 8, count - 8) : to;
}
