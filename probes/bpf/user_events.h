// SPDX-License-Identifier: MIT OR GPL-2.0
// Records that are no part of an MPI call.
#pragma once
#include "arguments.h"
#include "events.h"

__noinline int write_held_back(struct thread *thread) {
    if (!thread) return 0;
    struct plan *plan = entry(&plans, thread->call.id);
    if (plan && thread->call.sp && !thread->call.announced)
        write_enter(thread, plan);
    else
        write_polls(thread);
    return 0;
}

/// Writes what came earlier, ahead of a record that is no part of an MPI call.
static __always_inline void catch_up(struct thread *thread) {
    if (thread->call.sp || thread->tally.polls.count) write_held_back(thread);
}

static __always_inline void write_frame(struct thread *thread, enum step step, const struct frame *frame) {
    int is_event = step == STEP_ENTERED || step == STEP_RETURNED;
    catch_up(thread);
    add_metrics(thread, 0);
    struct frame *record = begin_record(thread);
    *record = *frame;
    commit_record(thread, record, KIND_FRAME, frame->goroutine ? 24 : frame->subject ? 16 : 8)->detail = step;
    thread->tally.unwritten_events += is_event;
}
