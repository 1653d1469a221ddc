// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes METRICS records: a thread's CPU time, page faults, context switches and perf counters.
#pragma once
#include "batch.h"

static __always_inline void read_metrics(struct thread *thread, struct metrics *to) {
    struct task_struct *task = bpf_get_current_task_btf();
    volatile struct schedule *schedule = &thread->schedule;
    // Retry if a context switch comes between the two terms, since it changes both. A switch runs on the thread's own
    // processor, so `volatile` is all the ordering that this needs.
    for (int attempt = 0; attempt < 3; attempt++) {
        __u32 before = schedule->switches;
        __u64 run =
            schedule->is_off_cpu ? task->se.sum_exec_runtime - schedule->runtime : bpf_ktime_get_ns() - schedule->since;
        to->cpu_time = schedule->cpu_time + run;
        if (before == schedule->switches) break;
    }
    to->page_faults = task->min_flt + task->maj_flt;
    to->context_switches = task->nvcsw + task->nivcsw;
    __builtin_memcpy(to->counters, thread->schedule.readings, sizeof to->counters);
}

/// Writes the current metrics or, if `of_entry` is set, those from the start of the open call.
__noinline int write_metrics(struct thread *thread, int of_entry) {
    struct settings *config = array_entry(&settings, 0);
    if (!thread || !config) return 0;
    struct metrics *metrics = begin_record(thread);
    if (of_entry)
        *metrics = thread->call.metrics;
    else
        read_metrics(thread, metrics);
    commit_record(thread, metrics, KIND_METRICS, config->metrics_bytes);
    return 0;
}

static __always_inline void add_metrics(struct thread *thread, int of_entry) {
    struct settings *config = array_entry(&settings, 0);
    if (config && config->metrics_bytes) write_metrics(thread, of_entry);
}
