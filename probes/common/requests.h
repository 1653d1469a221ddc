// SPDX-License-Identifier: MIT OR GPL-2.0
// Records which requests a call completed, and with what status.
#pragma once
#include "events.h"
#include "handles.h"
#include "ignored_status.h"

static __always_inline struct request *begin_request(struct thread *thread) {
    struct request *record = begin_record(thread);
    __builtin_memset(record, 0, sizeof *record);
    return record;
}

/// Returns 0 if the caller passed `MPI_STATUS_IGNORE`.
static __always_inline int read_caller_status(struct thread *thread, const struct library *library,
                                              const struct plan *plan, struct request *record, __u32 index) {
    __u64 statuses = argument(thread, plan->at.status), bytes = library->status_bytes;
    if (statuses == library->status_ignore) return 0;
    hide_value(bytes);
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
    // After an error, a request is known to be complete only if the library has reset its handle.
    if (result && read_handle(library, record->slot) == record->handle) return 0;
    record->failed = result != 0;
    if (plan->effect == EFFECT_START && library->family != FAMILY_OPEN_MPI) note_start(thread, record->handle);
    if (plan->selection != SELECTION_NAMED && !read_caller_status(thread, library, plan, record, nth))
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
LOOP_BODY(next_request)

__noinline int write_requests(struct thread *thread, __s32 result) {
    WITH_PLAN(thread, 0);
    struct completion completion = {thread, result};
    __u32 selected = thread->call.request_count;
    if (plan->selection == SELECTION_ANY) selected = 1;
    if (plan->selection == SELECTION_SOME) selected = read_int(argument(thread, plan->at.index));
    // This test also rejects MPI_UNDEFINED, which means that no request was active.
    if (selected <= thread->call.request_count) repeat(selected, next_request, &completion);
    return 0;
}

/// Writes the status of a call that takes no request.
__noinline int write_status(struct thread *thread) {
    WITH_PLAN(thread, 0);
    struct request *record = begin_request(thread);
    if (read_caller_status(thread, library, plan, record, 0) || recover_status(thread, library, plan, record))
        commit_record(thread, record, KIND_REQUEST, sizeof *record);
    return 0;
}
