// SPDX-License-Identifier: MIT OR GPL-2.0
// Handles `MPI_STATUS_IGNORE` by passing the library a status buffer of the thread's own. Unlike the BPF probes, this
// library therefore never has to recover a status.
#pragma once
#include "handles.h"

#define note_persistent_receive(thread) (void)0
#define note_start(thread, handle) (void)0
#define recover_from_request(thread, record) (void)0
#define recover_status(thread, library, plan, record) 0

/// A blocking receive without a wildcard needs no status: the merge derives it from the send.
static __always_inline void supply_status(struct thread *thread, struct saved_call *saved) {
    WITH_PLAN(thread, );
    if (plan->at.status == ABSENT || argument(thread, plan->at.status) != library->status_ignore) return;
    int is_wanted = plan->selection ? thread->call.request_count
                                    : plan->effect == EFFECT_RECEIVE_MESSAGE || has_wildcard(thread, library, plan);
    if (is_wanted)
        *argument_slot(saved, plan->at.status) = thread->call.arguments[plan->at.status] = (__u64)thread->statuses;
}
