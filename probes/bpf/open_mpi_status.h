// SPDX-License-Identifier: MIT OR GPL-2.0
// Finds the ignored status of a blocking receive in Open MPI. Where it is depends on the point-to-point layer (PML):
// `ob1`, `cm` or UCX.
#pragma once
#include "stops.h"
#include "objects.h"

/// The key is the offset of `mca_pml_ucx_recv` in its page. The value is how far below the top of its frame that
/// function keeps the tag and length that UCX has received.
HASH(ucx_receives, __u32, __u32, 16);

enum layer { LAYER_UNKNOWN, LAYER_OB1, LAYER_CM, LAYER_OTHER };

struct ompi_status {
    __s32 source, tag, error, cancelled;
    __u64 bytes;
};

static __always_inline void copy_status(struct request *record, const struct library *library, __u64 object) {
    __u64 status = object + (library->family == FAMILY_OPEN_MPI ? OMPI_REQUEST_STATUS : library->request_status);
    // On a hardened kernel, a read onto the BPF stack costs less than a read into a map.
    __u64 copy[STATUS_BYTES / 8];
    if (!object || !(library->found.checked & CHECKED_REQUESTS) || read_user(copy, sizeof copy, status)) return;
    __builtin_memcpy(record->status, copy, sizeof copy);
    record->origin = ORIGIN_LIBRARY;
}

static __always_inline void set_status(struct request *record, __s32 source, __s32 tag, __u64 bytes) {
    *(struct ompi_status *)record->status = (struct ompi_status){source, tag, .bytes = bytes};
    record->origin = tag < 0 ? ORIGIN_LIBRARY_UNTAGGED : ORIGIN_LIBRARY;
}

static __always_inline enum layer layer_of(const struct thread *thread, const struct library *library) {
    if (!library->pml_component.value) return LAYER_UNKNOWN;
    __u32 name = read_int(resolve(thread, &library->pml_component) + OMPI_COMPONENT_NAME);
    if (name == ('o' | 'b' << 8 | '1' << 16)) return LAYER_OB1;
    return (name & 0xffffff) == ('c' | 'm' << 8) ? LAYER_CM : LAYER_OTHER;
}

/// Returns the layer's value in `ucx_receives`, or 0 if the layer is not UCX.
static __always_inline __u32 ucx_depth(const struct thread *thread, const struct library *library, enum layer layer) {
    if (layer == LAYER_OB1 || layer == LAYER_CM || !library->pml_receive) return 0;
    __u32 offset = read_word(resolve(thread, &library->pml) + library->pml_receive) % PAGE_BYTES;
    __u32 *depth = bpf_map_lookup_elem(&ucx_receives, &offset);
    return depth ? *depth : 0;
}

/// Recovers the status of a matched probe, whose message object is still alive. This works only in Open MPI: MPICH may
/// not have filled in the status yet.
__noinline int recover_from_message(struct thread *thread, struct request *record) {
    WITH_PLAN(thread, 0);
    if (!record || library->family != FAMILY_OPEN_MPI) return 0;
    __u64 message = read_word(argument(thread, plan->at.new_handle));
    if (read_word(message + OMPI_MESSAGE_COMM) != argument(thread, plan->at.comm)) return 0;
    if (layer_of(thread, library) == LAYER_OB1)
        copy_status(record, library, read_word(message + OMPI_MESSAGE_REQUEST));
    else
        set_status(record, read_int(message + OMPI_MESSAGE_SOURCE), argument(thread, plan->at.tag),
                   read_word(message + OMPI_MESSAGE_BYTES));
    return 0;
}

/// Takes the status from `object` if that is a request of `ob1` with this call's arguments, and the latest such request
/// so far.
__noinline int try_ompi_request(struct thread *thread, struct request *record, __u64 object) {
    // The buffer, source, tag and sequence number follow the datatype convertor, whose size differs between releases,
    // so they are searched for.
    enum { FIRST_WORD = 48, LAST_WORD = 72, SOURCE_AND_TAG = 2, SEQUENCE = 4 };
    enum { FIRST_COMM_WORD = 16, LAST_COMM_WORD = 26, ALIGNMENT = 64 };
    WITH_PLAN(thread, 0);
    if (!record || object % ALIGNMENT || object < PAGE_BYTES || object >= USER_ADDRESS_END) return 0;
    __u64 *words = thread->scratch, buffer = argument(thread, plan->at.buffer);
    __u64 wanted = (__u32)argument(thread, plan->at.source) | argument(thread, plan->at.tag) << 32;
    if (bpf_probe_read_user(words, SCRATCH_BYTES, (void *)object)) return 0;
    // Sequence numbers count the receives of one communicator, so a request of another must be skipped.
    __u64 comm = argument(thread, plan->at.comm), is_foreign = 1;
    for (int at = FIRST_COMM_WORD; at < LAST_COMM_WORD; at++) is_foreign &= (words[at] ^ comm) != 0;
    for (int at = FIRST_WORD; at < LAST_WORD && !is_foreign; at++) {
        if (words[at] != buffer || words[at + SOURCE_AND_TAG] != wanted) continue;
        // Until the record is committed, its `handle` stores the highest sequence number so far.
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

/// Layers other than `ob1` leave no pointer to the request of `MPI_Sendrecv`, so an extra probe has to see it during
/// the call.
static __always_inline void prepare_ompi_sendrecv(struct thread *thread, const struct library *library) {
    struct settings *config = array_entry(&settings, 0);
    thread->awaited_request = 0;
    if (!config || config->follows_waits) return;
    enum layer layer = layer_of(thread, library);
    if (layer >= LAYER_CM || ucx_depth(thread, library, layer))
        notify_recorder(&(struct notice){.reason = REASON_WAITS});
}

/// The layer `cm` keeps its request on the stack, and a pointer to the request further down.
struct cm_search {
    /// The top of that layer's stack frame.
    __u64 top;
    __u64 request, found_at;
};

enum { CM_FRAME_WORDS = 512, CM_STALE_WORDS = 64 };

__noinline int is_complete_request(__u64 word, __u64 address, __u64 top) {
    return word > address && word < top && read_word(word + OMPI_REQUEST_COMPLETE) == 1 &&
           read_int(word + OMPI_REQUEST_STATE) == OMPI_REQUEST_ACTIVE;
}

/// If a second request is found close to the first, one of them is left from an earlier call, and neither is used.
static long next_cm_word(__u32 depth, struct cm_search *search) {
    if (search->request && depth > search->found_at + CM_STALE_WORDS) return 1;
    __u64 address = search->top - 8ull * (depth + 1), word = read_word(address);
    if (word == search->request || !is_complete_request(word, address, search->top)) return 0;
    search->request = search->request ? 0 : word;
    search->found_at = depth;
    return !search->request;
}
LOOP_BODY(next_cm_word)

/// Recovers the status of a blocking receive on `cm` or UCX. Returns 0 if the layer is `ob1`, or may be.
__noinline int recover_from_other_layer(struct thread *thread, struct request *record) {
    enum { UCX_SOURCE_SHIFT = 20, UCX_SOURCE_MASK = 0xfffff, UCX_TAG_SHIFT = 40 };
    WITH_PLAN(thread, 0);
    enum layer layer = layer_of(thread, library);
    __u64 depth = ucx_depth(thread, library, layer),
          top = thread->call.sp + SLOT_BYTES - library->receive_frame_bytes;
    if (!record || (layer < LAYER_CM && !depth)) return 0;
    if (plan->at.send_buffer != ABSENT) {
        copy_status(record, library, thread->awaited_request);
    } else if (depth) {
        __s64 tag = read_word(top - depth);
        set_status(record, tag >> UCX_SOURCE_SHIFT & UCX_SOURCE_MASK, tag >> UCX_TAG_SHIFT, read_word(top - depth + 8));
    } else if (layer == LAYER_CM) {
        struct cm_search search = {top};
        repeat(CM_FRAME_WORDS, next_cm_word, &search);
        copy_status(record, library, search.request);
    }
    return 1;
}
