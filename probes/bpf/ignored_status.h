// SPDX-License-Identifier: MIT OR GPL-2.0
// Recovers the status of a receive whose caller passed `MPI_STATUS_IGNORE`. The library has freed its request by the
// time the call returns, but keeps it in a pool, where it stays intact until it is reused.
#pragma once
#include "open_mpi_status.h"

/// How many words of the stack that a call has just vacated are searched for a pointer to its request.
/// `MPI_Sendrecv_replace` needs more, because it keeps a buffer there.
#define DEAD_STACK_WORDS 192
#define DEAD_STACK_WORDS_WITH_BUFFER 640

struct persistent_key {
    __u64 handle;
    __u64 process;
};

/// MPICH creates a new internal request at each start of a persistent receive. This map has the address of that
/// request, for persistent receives with a wildcard.
HASH(active_receives, struct persistent_key, __u64, 16384);

/// Returns the address of a request's object, or 0 for a predefined request, which never belongs to a message.
__noinline __u64 request_object(struct thread *thread, __u64 handle) {
    WITH_LIBRARY(thread, 0);
    if (library->family == FAMILY_MPICH) return mpich_object(thread, handle, library->found.request_pool, 0);
    return handle >= STANDARD_FIRST_POINTER ? handle : 0;
}

static __always_inline int is_mpich_request(__u32 handle) {
    return handle >> 30 >= MPICH_DIRECT && (handle >> 26 & 15) == MPICH_REQUEST;
}

__noinline int note_persistent_receive(struct thread *thread) {
    WITH_PLAN(thread, 0);
    if (library->family == FAMILY_OPEN_MPI || !has_wildcard(thread, library, plan)) return 0;
    struct persistent_key key = {read_handle(library, argument(thread, plan->at.new_handle)), thread->process};
    bpf_map_update_elem(&active_receives, &key, &(__u64){0}, BPF_ANY);
    return 0;
}

/// Finds the active request of a persistent receive: the first other request that the persistent one points to.
__noinline int note_start(struct thread *thread, __u64 handle) {
    enum { SEARCHED_WORDS = 24 };
    if (!thread) return 0;
    struct persistent_key key = {handle, thread->process};
    __u64 *active = bpf_map_lookup_elem(&active_receives, &key);
    if (!active) return 0;
    __u64 object = request_object(thread, handle);
    *active = 0;
    if (read_user(thread->scratch, SEARCHED_WORDS * 8, object)) return 0;
    for (int at = 8; at < SEARCHED_WORDS; at++) {
        __u64 word = thread->scratch[at];
        __u32 first = 0;
        if (word >= PAGE_BYTES && word != object) bpf_probe_read_user(&first, sizeof first, (void *)word);
        if (!is_mpich_request(first)) continue;
        *active = word;
        break;
    }
    return 0;
}

/// Recovers the status of a request that has just completed. The request is checked again after the copy, since another
/// thread may have reused it.
__noinline int recover_from_request(struct thread *thread, struct request *record) {
    WITH_LIBRARY(thread, 0);
    if (!record) return 0;
    __u64 object = request_object(thread, record->handle);
    if (!object) return 0;
    if (library->family == FAMILY_OPEN_MPI) {
        copy_status(record, library, object);
        __u64 state_and_persistence = read_word(object + OMPI_REQUEST_STATE);
        int is_in_use = (__u32)state_and_persistence && !(__u8)(state_and_persistence >> 32);
        // UCX's requests stay marked as active when they are free, but are then not marked as complete.
        if (is_in_use &&
            (!ucx_depth(thread, library, layer_of(thread, library)) || read_word(object + OMPI_REQUEST_COMPLETE)))
            record->origin = ORIGIN_NONE;
        return 0;
    }
    if (read_int(object + MPICH_REFERENCES)) {
        struct persistent_key key = {record->handle, thread->process};
        __u64 *active = bpf_map_lookup_elem(&active_receives, &key);
        if (!active) return 0;
        object = *active;
    }
    copy_status(record, library, object);
    if (read_int(object + MPICH_REFERENCES)) record->origin = ORIGIN_NONE;
    return 0;
}

/// A hash that changes when MPICH writes a new status into the request.
static __always_inline __u64 status_digest(const struct library *library, __u64 object) {
    __u64 status = object + library->request_status;
    return read_word(status) * 31 + read_word(status + 8);
}

/// Runs on entry to `MPI_Sendrecv`, and notes what will be needed to find its receive request afterwards.
__noinline int prepare_sendrecv(struct thread *thread) {
    WITH_PLAN(thread, 0);
    if (argument(thread, plan->at.status) != library->status_ignore || !has_wildcard(thread, library, plan)) return 0;
    if (library->family == FAMILY_OPEN_MPI) {
        prepare_ompi_sendrecv(thread, library);
        return 0;
    }
    __u64 *free = thread->free_requests;
    free[0] = read_word(thread->call.load_address + library->found.request_pool);
    free[1] = read_word(free[0] + MPICH_NEXT_FREE);
    free[2] = read_word(free[1] + MPICH_NEXT_FREE);
    thread->free_status = status_digest(library, free[0]);
    return 0;
}

static __always_inline int was_free(const struct thread *thread, __u64 object) {
    return object == thread->free_requests[0] || object == thread->free_requests[1] ||
           object == thread->free_requests[2];
}

/// Returns the request with which an MPICH call has received. `MPI_Sendrecv` also frees the request of its send, which
/// still has the status of some earlier receive. The receive uses the first free request, unless the message arrived
/// early and had a request already.
__noinline __u64 freed_receive(struct thread *thread) {
    WITH_PLAN(thread, 0);
    __u64 last = read_word(thread->call.load_address + library->found.request_pool), first = thread->free_requests[0];
    if (plan->at.send_buffer == ABSENT) return last;
    __u64 before = read_word(last + MPICH_NEXT_FREE);
    int is_first_freed = first && (last == first || before == first);
    if (is_first_freed && status_digest(library, first) != thread->free_status) return first;
    if (!was_free(thread, last)) return last;
    if (before && !was_free(thread, before)) return before;
    return is_first_freed ? first : 0;
}

struct search {
    struct thread *thread;
    struct request *record;
    /// MPICH's freed request. It is accepted only if the call's stack has a pointer to it.
    __u64 freed;
};

__noinline int try_stack_word(struct thread *thread, struct request *record, __u32 depth, __u64 freed) {
    WITH_LIBRARY(thread, 1);
    enum { WORDS = CHUNK_BYTES / 8 };
    // `handles` is free to use as a buffer, because this call takes no requests.
    __u64 *words = (__u64 *)thread->handles, below = thread->call.sp - 8ull * depth - CHUNK_BYTES;
    if (!record || (depth % WORDS == 0 && bpf_probe_read_user(words, CHUNK_BYTES, (void *)below))) return 1;
    __u64 word = words[~depth % WORDS];
    if (library->family == FAMILY_OPEN_MPI) return try_ompi_request(thread, record, word);
    if (!word || word != freed) return 0;
    copy_status(record, library, word);
    if (read_int(word + MPICH_REFERENCES)) record->origin = ORIGIN_NONE;
    return 1;
}

static long next_stack_word(__u32 depth, struct search *search) {
    return try_stack_word(search->thread, search->record, depth, search->freed) != 0;
}
LOOP_BODY(next_stack_word)

/// Recovers the status of a blocking receive. The caller never sees its request, but the library's stack frames pointed
/// to it.
__noinline int recover_from_stack(struct thread *thread, struct request *record) {
    WITH_PLAN(thread, 0);
    if (!record || !(library->found.checked & CHECKED_REQUESTS)) return 0;
    if (library->family == FAMILY_OPEN_MPI && recover_from_other_layer(thread, record)) return 0;
    struct search search = {thread, record, library->family == FAMILY_OPEN_MPI ? 0 : freed_receive(thread)};
    __u32 words = plan->at.send_buffer == plan->at.buffer ? DEAD_STACK_WORDS_WITH_BUFFER : DEAD_STACK_WORDS;
    repeat(words, next_stack_word, &search);
    // MPICH 4.3 copies the status from the request of an early message to a new request.
    __u64 first = thread->free_requests[0];
    if (!record->origin && search.freed && plan->at.send_buffer != ABSENT &&
        read_word(first + MPICH_NEXT_FREE) == search.freed) {
        search.freed = first;
        repeat(words, next_stack_word, &search);
    }
    record->handle = 0;
    return 0;
}

/// Recovers the status of a call that takes no request. Returns 0 if the merge can derive the status from the send.
static __always_inline int recover_status(struct thread *thread, const struct library *library, const struct plan *plan,
                                          struct request *record) {
    if (plan->effect == EFFECT_RECEIVE_MESSAGE && library->family != FAMILY_OPEN_MPI) {
        // In MPICH, a message handle is the handle of the request that receives the message.
        record->handle = argument(thread, plan->at.consumed);
        recover_from_request(thread, record);
    } else if (!has_wildcard(thread, library, plan)) {
        return 0;
    } else if (plan->effect == EFFECT_MATCH_MESSAGE) {
        recover_from_message(thread, record);
    } else {
        recover_from_stack(thread, record);
    }
    return 1;
}
