// SPDX-License-Identifier: MIT OR GPL-2.0
// The status that a caller asked not to be given. The library has freed the request by now, but keeps it in a pool,
// where it stays intact until it is used again.
#pragma once
#include "objects.h"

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

static __always_inline void copy_status(struct request *record, const struct library *library, __u64 object) {
    __u64 status = object + (library->family == FAMILY_OPEN_MPI ? OMPI_REQUEST_STATUS : library->request_status);
    // A read onto the stack is the cheaper, as in `read_stack`.
    __u64 copy[STATUS_BYTES / 8];
    if (!object || !(library->found.checked & CHECKED_REQUESTS) || read_user(copy, sizeof copy, status)) return;
    __builtin_memcpy(record->status, copy, sizeof copy);
    record->origin = ORIGIN_LIBRARY;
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
        if ((__u32)state_and_persistence && !(__u8)(state_and_persistence >> 32)) record->origin = ORIGIN_NONE;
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

/// For a matched probe of Open MPI, whose message points to a live request. MPICH may not have filled in its own yet.
__noinline int recover_from_message(struct thread *thread, struct request *record) {
    WITH_PLAN(thread, 0);
    if (!record || library->family != FAMILY_OPEN_MPI) return 0;
    __u64 message = read_word(argument(thread, plan->at.new_handle));
    if (read_word(message + OMPI_MESSAGE_COMM) == argument(thread, plan->at.comm))
        copy_status(record, library, read_word(message + OMPI_MESSAGE_REQUEST));
    return 0;
}

/// Takes the status if `object` is an Open MPI request with this call's arguments, and the latest such.
__noinline int try_ompi_request(struct thread *thread, struct request *record, __u64 object) {
    // These fields follow the datatype convertor, whose size differs between releases.
    enum { FIRST_WORD = 48, LAST_WORD = 72, SOURCE_AND_TAG = 2, SEQUENCE = 4 };
    enum { FIRST_COMM_WORD = 16, LAST_COMM_WORD = 26, ALIGNMENT = 64 };
    WITH_PLAN(thread, 0);
    if (!record || object % ALIGNMENT || object < PAGE_BYTES || object >= USER_ADDRESS_END) return 0;
    __u64 *words = thread->scratch, buffer = argument(thread, plan->at.buffer);
    __u64 wanted = (__u32)argument(thread, plan->at.source) | argument(thread, plan->at.tag) << 32;
    if (bpf_probe_read_user(words, SCRATCH_BYTES, (void *)object)) return 0;
    // Sequence numbers count a communicator's receives, and mean nothing for another.
    __u64 comm = argument(thread, plan->at.comm), is_foreign = 1;
    for (int at = FIRST_COMM_WORD; at < LAST_COMM_WORD; at++) is_foreign &= (words[at] ^ comm) != 0;
    for (int at = FIRST_WORD; at < LAST_WORD && !is_foreign; at++) {
        if (words[at] != buffer || words[at + SOURCE_AND_TAG] != wanted) continue;
        // Until the record is committed, its handle holds the best sequence number so far.
        if ((record->origin && words[at + SEQUENCE] <= record->handle) ||
            (__u32)words[OMPI_REQUEST_STATE / 8] >= OMPI_REQUEST_ACTIVE)
            break;
        record->handle = words[at + SEQUENCE];
        record->origin = ORIGIN_LIBRARY;
        __builtin_memcpy(record->status, &words[OMPI_REQUEST_STATUS / 8], STATUS_BYTES);
        break;
    }
    return 0;
}

struct search {
    struct thread *thread;
    struct request *record;
    /// MPICH's two most recently freed requests: a Sendrecv frees two.
    __u64 freed[2];
};

__noinline int try_stack_word(struct thread *thread, struct request *record, __u32 depth, __u64 last, __u64 before) {
    WITH_LIBRARY(thread, 1);
    enum { WORDS = CHUNK_BYTES / 8 };
    // A call that takes no requests has no other use for this buffer.
    __u64 *words = (__u64 *)thread->handles, below = thread->call.sp - 8ull * depth - CHUNK_BYTES;
    if (!record || (depth % WORDS == 0 && bpf_probe_read_user(words, CHUNK_BYTES, (void *)below))) return 1;
    __u64 word = words[~depth % WORDS];
    if (library->family == FAMILY_OPEN_MPI) return try_ompi_request(thread, record, word);
    if (!word || (word != last && word != before)) return 0;
    copy_status(record, library, word);
    if (read_int(word + MPICH_REFERENCES)) record->origin = ORIGIN_NONE;
    return 1;
}

static long next_stack_word(__u32 depth, struct search *search) {
    return try_stack_word(search->thread, search->record, depth, search->freed[0], search->freed[1]) != 0;
}
REPEATABLE(next_stack_word)

/// For a blocking receive, whose request the caller never sees. The library's frames held a pointer to it.
__noinline int recover_from_stack(struct thread *thread, struct request *record) {
    WITH_PLAN(thread, 0);
    if (!record || !(library->found.checked & CHECKED_REQUESTS)) return 0;
    struct search search = {thread, record};
    if (library->family != FAMILY_OPEN_MPI) {
        search.freed[0] = read_word(thread->call.load_address + library->found.request_pool);
        if (plan->at.send_buffer != ABSENT) search.freed[1] = read_word(search.freed[0] + MPICH_NEXT_FREE);
    }
    __u32 words = plan->at.send_buffer == plan->at.buffer ? DEAD_STACK_WORDS_WITH_BUFFER : DEAD_STACK_WORDS;
    repeat(words, next_stack_word, &search);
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
