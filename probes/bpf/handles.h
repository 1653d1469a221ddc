// SPDX-License-Identifier: MIT OR GPL-2.0
// Saves a call's request handles on entry, because the library overwrites those that it completes.
#pragma once
#include "objects.h"

struct chunk_key {
    __u32 thread, chunk;
};

struct chunk {
    __u8 bytes[CHUNK_BYTES + 8];
};

/// The handles of a long request array, beyond those that fit into `thread->handles`.
HASH(spilled_handles, struct chunk_key, struct chunk, 1 << 16);

__noinline int save_chunk(struct thread *thread, __u32 chunk) {
    WITH_PLAN(thread, 1);
    __u64 start = (__u64)chunk * CHUNK_BYTES, bytes = (__u64)thread->call.request_count * library->handle_bytes - start;
    hide_value(bytes);
    if (bytes > CHUNK_BYTES) bytes = CHUNK_BYTES;
    __u64 from = argument(thread, plan->at.requests) + start;
    if (!chunk) return read_user(thread->handles, bytes, from) != 0;
    struct chunk_key key = {thread->id, chunk};
    read_user(thread->scratch, bytes, from);
    if (chunk > thread->spilled_chunks) thread->spilled_chunks = chunk;
    // Before Linux 6.2, the verifier refuses a map value that comes from a function's argument, so look the thread up
    // again.
    struct thread *same = thread_of(bpf_get_current_task_btf());
    return !same || bpf_map_update_elem(&spilled_handles, &key, same->scratch, BPF_ANY) != 0;
}

static long next_save(__u32 chunk, struct thread **thread) { return save_chunk(*thread, chunk) != 0; }
LOOP_BODY(next_save)

__noinline int save_handles(struct thread *thread) {
    WITH_PLAN(thread, 0);
    __s32 count = plan->at.request_count == ABSENT ? 1 : argument(thread, plan->at.request_count);
    struct thread *context = thread;
    thread->call.request_count = count > 0 ? count : 0;
    __u64 bytes = (__u64)thread->call.request_count * library->handle_bytes;
    if (count == 1)
        *(__u64 *)thread->handles = read_handle(library, argument(thread, plan->at.requests));
    else
        repeat((bytes + CHUNK_BYTES - 1) / CHUNK_BYTES, next_save, &context);
    return 0;
}

static long next_deletion(__u32 index, __u32 *thread) {
    bpf_map_delete_elem(&spilled_handles, &(struct chunk_key){*thread, index + 1});
    return 0;
}
LOOP_BODY(next_deletion)

static __always_inline void forget_handles(struct thread *thread) {
    __u32 id = thread->id;
    repeat(thread->spilled_chunks, next_deletion, &id);
}

/// Returns 0 if there was no room to save the handle. The merge then counts the request as unresolved.
static __always_inline __u64 saved_handle(struct thread *thread, const struct library *library, __u32 index) {
    __u64 offset = (__u64)index * library->handle_bytes;
    struct chunk_key key = {thread->id, offset / CHUNK_BYTES};
    __u8 *bytes = thread->handles;
    if (key.chunk) {
        struct chunk *chunk = bpf_map_lookup_elem(&spilled_handles, &key);
        return chunk ? handle_in(library, *(__u64 *)(chunk->bytes + offset % CHUNK_BYTES)) : 0;
    }
    return handle_in(library, *(__u64 *)(bytes + offset % CHUNK_BYTES));
}
