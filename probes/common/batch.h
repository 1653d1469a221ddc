// SPDX-License-Identifier: MIT OR GPL-2.0
// Appends records to a thread's batch, which `flush` later sends to a ring buffer.
#pragma once
#include "rings.h"

/// Returns room for the body of one record, of at most CHUNK_BYTES. The record joins the batch in `commit_record`.
static __always_inline void *begin_record(struct thread *thread) {
    if (thread->batch_bytes >= BATCH_BYTES) flush(thread);
    return (void *)thread->batch + (thread->batch_bytes & (BATCH_BYTES - 8)) + sizeof(struct header);
}

static __always_inline struct header *commit_record(struct thread *thread, void *body, enum kind kind, __u32 bytes) {
    struct header *header = body - sizeof *header;
    *header = header_of(thread->id, thread->now, kind, bytes);
    thread->batch_bytes += header->words * 8;
    return header;
}

/// Commits a DATA record: bytes that the argument at `position` points to.
static __always_inline void commit_data(struct thread *thread, void *body, __u8 position, __u32 bytes) {
    commit_record(thread, body, KIND_DATA, bytes)->detail = position | (-bytes & 7) << 8;
}
