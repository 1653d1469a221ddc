// SPDX-License-Identifier: MIT OR GPL-2.0
// The status that a caller asked not to be given. The library is handed one of the thread's own, so none is recovered.
#pragma once
#include "handles.h"

#define note_persistent_receive(thread) (void)0
#define note_start(thread, handle) (void)0
#define recover_from_request(thread, record) (void)0
#define recover_status(thread, library, plan, record) 0

/// Without a wildcard, the status of a blocking receive follows from the sender's side.
static __always_inline void supply_status(struct thread *thread, struct arrival *arrival) {
    WITH_PLAN(thread, );
    if (plan->at.status == ABSENT || argument(thread, plan->at.status) != library->status_ignore) return;
    int is_wanted = plan->selection ? thread->call.request_count
                                    : plan->duty == DUTY_RECEIVE_MESSAGE || has_wildcard(thread, library, plan);
    if (is_wanted)
        *argument_slot(arrival, plan->at.status) = thread->call.arguments[plan->at.status] = (__u64)thread->statuses;
}
