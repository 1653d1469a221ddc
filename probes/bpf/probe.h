// SPDX-License-Identifier: MIT OR GPL-2.0
// The prologue and epilogue that all uprobe programs share.
#pragma once
#include "stops.h"

/// Defines the program `name`, which calls `work(thread, registers)` if the current task belongs to the job.
#define PROBE(name, work)                                              \
    SEC(PROBE_SECTION) int name(struct registers *registers) {         \
        struct thread *thread = thread_of(bpf_get_current_task_btf()); \
        if (!thread) return 0;                                         \
        begin_update(thread);                                          \
        work(thread, registers);                                       \
        end_update(thread);                                            \
        if (thread->needs_room) wait_for_room(thread);                 \
        if (thread->hot_address) report_hot(thread);                   \
        return 0;                                                      \
    }
