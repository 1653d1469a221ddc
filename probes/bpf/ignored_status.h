// SPDX-License-Identifier: MIT OR GPL-2.0
// The status that a caller asked not to be given. The library has freed the request by now, but keeps it in a pool,
// where it stays intact until it is used again.
#pragma once
#include "open_mpi_status.h"

/// How much of the stack that a call has just left is searched for its request. Sendrecv_replace has a buffer there.
#define DEAD_STACK_WORDS 192
#define DEAD_STACK_WORDS_WITH_BUFFER 640

struct persistent_key {
    __u64 handle;
    __u64 process;
};

/// MPICH serves a persistent receive with a fresh request at each start. This has it, for receives with a wildcard.
HASH(active_receives, struct persistent_key, __u64, 16384);

/// 0 for a predefined request, which never stands for a message.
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

/// The active request is the first other request that the persistent one points to.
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

/// For a request that has just completed. It is looked at again afterwards, since another thread may have taken it.
__noinline int recover_from_request(struct thread *thread, struct request *record) {
    WITH_LIBRARY(thread, 0);
    if (!record) return 0;
    __u64 object = request_object(thread, record->handle);
    if (!object) return 0;
    if (library->family == FAMILY_OPEN_MPI) {
        copy_status(record, library, object);
        __u64 state_and_persistence = read_word(object + OMPI_REQUEST_STATE);
        int is_in_use = (__u32)state_and_persistence && !(__u8)(state_and_persistence >> 32);
        // UCX's requests count as active even when they are free, but not as complete.
        if (is_in_use && (!ucx_depth(thread, library, layer_of(thread, library)) || read_word(object + OMPI_REQUEST_COMPLETE)))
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

static __always_inline __u64 status_digest(const struct library *library, __u64 object) {
    __u64 status = object + library->request_status;
    return read_word(status) * 31 + read_word(status + 8);
}

/// On entry to a `Sendrecv`.
__noinline int prepare_exchange(struct thread *thread) {
    WITH_PLAN(thread, 0);
    if (argument(thread, plan->at.status) != library->status_ignore || !has_wildcard(thread, library, plan)) return 0;
    if (library->family == FAMILY_OPEN_MPI) {
        prepare_ompi_exchange(thread, library);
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

/// The request with which an MPICH call has received. A `Sendrecv` frees that of its send too, which still has the
/// status of some earlier receive. Its own receive takes the first free request, unless the message had one already.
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
    /// MPICH's request, which counts only if the call has had a pointer to it.
    __u64 freed;
};

__noinline int try_stack_word(struct thread *thread, struct request *record, __u32 depth, __u64 freed) {
    WITH_LIBRARY(thread, 1);
    enum { WORDS = CHUNK_BYTES / 8 };
    // A call that takes no requests has no other use for this buffer.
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
REPEATABLE(next_stack_word)

/// For a blocking receive, whose request the caller never sees. The library's frames held a pointer to it.
__noinline int recover_from_stack(struct thread *thread, struct request *record) {
    WITH_PLAN(thread, 0);
    if (!record || !(library->found.checked & CHECKED_REQUESTS)) return 0;
    if (library->family == FAMILY_OPEN_MPI && recover_from_other_layer(thread, record)) return 0;
    struct search search = {thread, record, library->family == FAMILY_OPEN_MPI ? 0 : freed_receive(thread)};
    __u32 words = plan->at.send_buffer == plan->at.buffer ? DEAD_STACK_WORDS_WITH_BUFFER : DEAD_STACK_WORDS;
    repeat(words, next_stack_word, &search);
    // MPICH 4.3 copies the status from a waiting message's request to a new one.
    __u64 first = thread->free_requests[0];
    if (!record->origin && search.freed && plan->at.send_buffer != ABSENT && read_word(first + MPICH_NEXT_FREE) == search.freed) {
        search.freed = first;
        repeat(words, next_stack_word, &search);
    }
    record->handle = 0;
    return 0;
}

/// For a call that takes no request. False if the status follows from the sender's side.
static __always_inline int recover_status(struct thread *thread, const struct library *library, const struct plan *plan,
                                          struct request *record) {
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
    return 1;
}
