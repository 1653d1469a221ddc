// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes the records for the start and the end of an MPI call, and for folded polls.
#pragma once
#include "batch.h"
#include "metrics.h"

static __always_inline void write_polls(struct thread *thread) {
    if (!thread->tally.polls.count) return;
    struct polls *polls = begin_record(thread);
    *polls = thread->tally.polls;
    commit_record(thread, polls, KIND_POLLS, sizeof *polls)->time = polls->first;
    thread->tally.unwritten_events += 2;
    thread->tally.polls.count = 0;
}

static __always_inline void write_enter(struct thread *thread, const struct plan *plan) {
    write_polls(thread);
    thread->call.announced = 1;
    if (send_call(thread, plan)) return;
    add_metrics(thread, 1);
    struct call *call = begin_record(thread);
    *call = thread->call.origin;
    __builtin_memcpy(call + 1, thread->call.arguments, MAX_ARGUMENTS * 8);
    struct header *header = commit_record(thread, call, KIND_CALL, sizeof *call + plan->arguments * 8);
    header->time = thread->call.entered;
    header->detail = thread->call.id;
    thread->tally.unwritten_events++;
}

static __always_inline void write_leave(struct thread *thread, __s32 result, enum outcome outcome) {
    if (!result && !outcome && send_plain_leave(thread)) return;
    add_metrics(thread, 0);
    struct leave *leave = begin_record(thread);
    *leave = (struct leave){result, outcome};
    commit_record(thread, leave, KIND_LEAVE, result || outcome ? sizeof *leave : 0);
    thread->tally.unwritten_events++;
}
