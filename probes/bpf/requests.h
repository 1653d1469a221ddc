// SPDX-License-Identifier: MIT OR GPL-2.0
// Which requests a call completed, and with what status.
#pragma once
#include "ignored_status.h"
#include "output.h"

struct chunk_key {
    __u32 thread, chunk;
};

struct chunk {
    __u8 bytes[CHUNK_BYTES + 8];
};

/// The handles of a long request array, past those that fit into the thread's own state.
HASH(spilled_handles, struct chunk_key, struct chunk, 1 << 16);

__noinline int save_chunk(struct thread *thread, __u32 chunk) {
    WITH_PLAN(thread, 1);
    __u64 start = (__u64)chunk * CHUNK_BYTES, bytes = (__u64)thread->call.request_count * library->handle_bytes - start;
    opaque(bytes);
    if (bytes > CHUNK_BYTES) bytes = CHUNK_BYTES;
    __u64 from = argument(thread, plan->at.requests) + start;
    if (!chunk) return read_user(thread->handles, bytes, from) != 0;
    struct chunk_key key = {thread->id, chunk};
    read_user(thread->scratch, bytes, from);
    if (chunk > thread->spilled_chunks) thread->spilled_chunks = chunk;
    return bpf_map_update_elem(&spilled_handles, &key, thread->scratch, BPF_ANY) != 0;
}

static long next_save(__u32 chunk, struct thread **thread) { return save_chunk(*thread, chunk) != 0; }

/// The library overwrites the handles that it completes, so they are saved on entry.
__noinline int save_handles(struct thread *thread) {
    WITH_PLAN(thread, 0);
    __s32 count = plan->at.request_count == ABSENT ? 1 : argument(thread, plan->at.request_count);
    struct thread *context = thread;
    thread->call.request_count = count > 0 ? count : 0;
    __u64 bytes = (__u64)thread->call.request_count * library->handle_bytes;
    bpf_loop((bytes + CHUNK_BYTES - 1) / CHUNK_BYTES, next_save, &context, 0);
    return 0;
}

static long next_deletion(__u32 index, __u32 *thread) {
    bpf_map_delete_elem(&spilled_handles, &(struct chunk_key){*thread, index + 1});
    return 0;
}

static __always_inline void forget_handles(struct thread *thread) {
    __u32 id = thread->id;
    bpf_loop(thread->spilled_chunks, next_deletion, &id, 0);
}

/// 0 if there was no room to save it; assembly then counts the request as unresolved.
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

static __always_inline struct request *begin_request(struct thread *thread) {
    struct request *record = begin_record(thread);
    __builtin_memset(record, 0, sizeof *record);
    return record;
}

/// False if the caller ignores it.
static __always_inline int read_callers_status(struct thread *thread, const struct library *library,
                                               const struct plan *plan, struct request *record, __u32 index) {
    __u64 statuses = argument(thread, plan->at.status), bytes = library->status_bytes;
    if (statuses == library->status_ignore) return 0;
    opaque(bytes);
    if (bytes <= STATUS_BYTES && !read_user(record->status, bytes, statuses + index * bytes))
        record->origin = ORIGIN_CALLER;
    return 1;
}

/// Writes the `nth` of the requests that the call selected.
__noinline int write_request(struct thread *thread, __u32 nth, __s32 result) {
    WITH_PLAN(thread, 0);
    __u32 index = nth;
    if (plan->selection == SELECTION_ANY) index = read_int(argument(thread, plan->at.index));
    if (plan->selection == SELECTION_SOME) index = read_int(argument(thread, plan->at.indices) + nth * 4ull);
    if (index >= thread->call.request_count) return 0;

    struct request *record = begin_request(thread);
    record->slot = argument(thread, plan->at.requests) + (__u64)index * library->handle_bytes;
    record->handle = saved_handle(thread, library, index);
    // After an error only a handle that the library has reset is known to be complete.
    if (result && read_handle(library, record->slot) == record->handle) return 0;
    record->failed = result != 0;
    if (plan->duty == DUTY_START && library->family != FAMILY_OPEN_MPI) note_start(thread, record->handle);
    if (plan->selection != SELECTION_NAMED && !read_callers_status(thread, library, plan, record, nth))
        recover_from_request(thread, record);
    commit_record(thread, record, KIND_REQUEST, sizeof *record);
    return 0;
}

struct completion {
    struct thread *thread;
    __s32 result;
};

static long next_request(__u32 nth, struct completion *completion) {
    write_request(completion->thread, nth, completion->result);
    return 0;
}

__noinline int write_requests(struct thread *thread, __s32 result) {
    WITH_PLAN(thread, 0);
    struct completion completion = {thread, result};
    __u32 selected = thread->call.request_count;
    if (plan->selection == SELECTION_ANY) selected = 1;
    if (plan->selection == SELECTION_SOME) selected = read_int(argument(thread, plan->at.index));
    // MPI_UNDEFINED, which says that no request was active, fails this test too.
    if (selected <= thread->call.request_count) bpf_loop(selected, next_request, &completion, 0);
    return 0;
}

/// The status of a call that takes no request. Without a wildcard an ignored one follows from the sender's side.
__noinline int write_status(struct thread *thread) {
    WITH_PLAN(thread, 0);
    struct request *record = begin_request(thread);
    if (!read_callers_status(thread, library, plan, record, 0)) {
        if (plan->duty == DUTY_RECEIVE_MESSAGE && library->family != FAMILY_OPEN_MPI) {
            // MPICH's message is the request that receives it.
            record->handle = argument(thread, plan->at.consumed);
            recover_from_request(thread, record);
        } else if (!has_wildcard(thread, library, plan)) {
            return 0;
        } else if (plan->duty == DUTY_MATCH_MESSAGE) {
            recover_from_message(thread, record);
        } else {
            recover_from_stack(thread, record);
        }
    }
    commit_record(thread, record, KIND_REQUEST, sizeof *record);
    return 0;
}
