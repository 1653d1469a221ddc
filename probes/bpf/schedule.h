// SPDX-License-Identifier: MIT OR GPL-2.0
// Follows the job's threads through context switches. These programs are loaded only for `--sched` and `--metrics`.
#pragma once
#include "events.h"
#include "switches.h"

#define COUNTER(name)                                \
    struct {                                         \
        __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY); \
        __type(key, __u32);                          \
        __type(value, __u32);                        \
    } name SEC(".maps")

/// Each map has one perf event for each processor. A thread is charged with what the event counts while the thread
/// runs.
COUNTER(counter_0);
COUNTER(counter_1);
COUNTER(counter_2);
COUNTER(counter_3);

static __always_inline __u64 read_counter(void *counter) {
    struct bpf_perf_event_value value;
    if (bpf_perf_event_read_value(counter, BPF_F_CURRENT_CPU, &value, sizeof value)) increment(unreadable_counters);
    return value.counter;
}

static __always_inline void read_counters(__u64 *to, __u32 in_use) {
    if (in_use > 0) to[0] = read_counter(&counter_0);
    if (in_use > 1) to[1] = read_counter(&counter_1);
    if (in_use > 2) to[2] = read_counter(&counter_2);
    if (in_use > 3) to[3] = read_counter(&counter_3);
}

static __always_inline void write_off_cpu(struct thread *thread, const struct settings *config, __u64 now, __u32 cpu) {
    struct schedule *schedule = &thread->schedule;
    struct {
        struct header header;
        struct off_cpu_interval off_cpu_interval;
    } record = {
        header_of(thread->id, now, KIND_OFF_CPU, sizeof record.off_cpu_interval),
        {schedule->since, schedule->runnable ?: now, schedule->cpu, cpu},
    };
    void *ring = array_entry(&rings, thread->id % config->rings);
    if (!ring || ring_output(ring, &record, sizeof record, config->wake_at)) increment(lost_off_cpu);
}

static __always_inline void switch_in(struct thread *thread, struct settings *config, __u64 time, const __u64 *counts) {
    struct schedule *schedule = &thread->schedule;
    __u32 cpu = bpf_get_smp_processor_id();
    // A thread's first run has no off-CPU interval before it. An empty interval records the processor that it starts
    // on.
    if (!schedule->switches) schedule->since = schedule->runnable = time, schedule->cpu = cpu;
    if (config->records_off_cpu && !is_paused(thread, config)) write_off_cpu(thread, config, time, cpu);
    __builtin_memcpy(schedule->bases, counts, sizeof schedule->bases);
    schedule->since = time;
    schedule->cpu = cpu;
    schedule->is_off_cpu = 0;
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *context) {
    struct task_struct *leaving = (void *)context[1];
    struct thread *out = thread_of(leaving), *in = thread_of((void *)context[2]);
    struct settings *config = array_entry(&settings, 0);
    // The compiler would merge the two tests into a bitwise "or" of pointers, which older verifiers refuse.
    int has_out = out != 0;
    hide_value(has_out);
    if (!config || (!has_out && !in)) return 0;
    __u64 now = bpf_ktime_get_ns(), counts[MAX_COUNTERS] = {};
    read_counters(counts, config->counters);
    if (out) {
        struct schedule *schedule = &out->schedule;
        __u64 runtime = leaving->se.sum_exec_runtime, run = runtime - schedule->runtime;
        if (schedule->is_off_cpu) {
            // The start of this run was not reported. The kernel knows the run's length, but its perf counts are lost.
            switch_in(out, config, run < now - schedule->since ? now - run : schedule->since, counts);
            if (config->counters) increment(uncounted_runs);
        }
        schedule->runtime = runtime;
        schedule->is_off_cpu = 1;
        schedule->cpu_time += now - schedule->since;
        for (int nth = 0; nth < MAX_COUNTERS; nth++) schedule->counters[nth] += counts[nth] - schedule->bases[nth];
        schedule->runnable = (__u8)context[0] || !leaving->__state ? now : 0;
        schedule->since = now;
        schedule->switches++;
    }
    if (in) switch_in(in, config, now, counts);
    return 0;
}

SEC("tp_btf/sched_wakeup")
int on_wakeup(__u64 *context) {
    struct thread *thread = thread_of((void *)context[0]);
    if (thread && !thread->schedule.runnable) thread->schedule.runnable = bpf_ktime_get_ns();
    return 0;
}

/// Reads the perf counters ahead of every other probe, since a sleepable program may not read perf events.
SEC("uprobe")
int before_probe(struct registers *registers) {
    struct thread *thread = thread_of(bpf_get_current_task_btf());
    struct settings *config = array_entry(&settings, 0);
    if (!thread || !config) return 0;
    volatile struct schedule *schedule = &thread->schedule;
    for (int attempt = 0; attempt < 3; attempt++) {
        __u64 counts[MAX_COUNTERS] = {};
        __u32 before = schedule->switches;
        read_counters(counts, config->counters);
        for (int nth = 0; nth < MAX_COUNTERS; nth++)
            schedule->readings[nth] =
                schedule->counters[nth] + (schedule->is_off_cpu ? 0 : counts[nth] - schedule->bases[nth]);
        if (before == schedule->switches) break;
    }
    return 0;
}
