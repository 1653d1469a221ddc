// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes records that are not part of an MPI call, and keeps them in order with the records of calls.
#pragma once
#include "arguments.h"
#include "events.h"

__noinline int write_deferred_poll(struct thread *thread) {
    if (!thread) return 0;
    struct plan *plan = array_entry(&plans, thread->call.id);
    if (plan && thread->call.sp && !thread->call.announced)
        write_enter(thread, plan);
    else
        write_polls(thread);
    return 0;
}

/// Writes the deferred CALL of an open poll, or the folded polls, since they happened before the record that comes
/// next.
static __always_inline void write_deferred_records(struct thread *thread) {
    if (thread->call.sp || thread->tally.polls.count) write_deferred_poll(thread);
}

static __always_inline void write_frame(struct thread *thread, enum step step, const struct frame *frame) {
    int is_event = step == STEP_ENTERED || step == STEP_RETURNED;
    write_deferred_records(thread);
    add_metrics(thread, 0);
    struct frame *record = begin_record(thread);
    *record = *frame;
    commit_record(thread, record, KIND_FRAME, frame->goroutine ? 24 : frame->subject ? 16 : 8)->detail = step;
    thread->tally.unwritten_events += is_event;
}
