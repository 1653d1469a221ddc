// SPDX-License-Identifier: MIT OR GPL-2.0
// The maps, and what the probes remember of each thread.
#pragma once
#include "call.h"
#include "thread_buffer.h"
#include "sites.h"
#include "x86_64.h"

/// Keeps the compiler from dropping a bounds check that only the verifier needs.
#define opaque(value) asm volatile("" : "+r"(value))

/// What is kept up at each switch of the processor.
struct schedule {
    /// The start of the thread's off-CPU interval, or of its run.
    __u64 since;
    __u64 runnable;
    __u64 cpu_time;
    /// Of earlier runs; the processor's counts at the start of this one; the two together, when last read.
    __u64 counters[MAX_COUNTERS], bases[MAX_COUNTERS], readings[MAX_COUNTERS];
    /// The kernel's own count of the thread's time on a processor, when it last left one.
    __u64 runtime;
    __u32 cpu, switches;
    /// A thread that runs with this set has come back by a switch that the tracepoint did not report.
    __u32 is_away;
};

/// What the probe on functions remembers.
struct frames {
    /// The last hit.
    __u64 ip, sp, edition;
    /// No function that was recorded is open below this place.
    __u64 floor;
    __u64 joined_handle, join_place;
    /// No region of a runtime that was recorded is open at this level, or deeper.
    __u64 free_level;
};

struct thread {
    __u32 id, process, pid;
    /// One more than the ring's index; 0 until the first record.
    __u32 ring;
    __u32 helper;
    /// It is not under `ptrace`, though its process is.
    __u32 has_escaped;
    /// After an attach: it has checked the library's layouts, and it has done so when MPI was sure to be initialised.
    __u16 has_checked_layouts, has_written_world;
    /// Its ring was nearly full at the last flush.
    __u32 needs_room;
    /// Odd while a probe runs, for readers on other processors.
    __u32 version;
    __u32 batch_bytes;
    __u32 spilled_chunks;
    __u32 mark;
    __u64 now;
    /// For a `Sendrecv`: the request that Open MPI has last waited for, and MPICH's first free requests on entry, with a
    /// digest of the first one's status.
    __u64 awaited_request, free_requests[3], free_status;
    struct tally tally;
    struct open_call call;
    struct frames frames;
    struct schedule schedule;
    /// Of Open MPI's predefined datatypes, which never change.
    struct type_size type_sizes[CACHED_TYPES];
    /// The call's first request handles, as they were on entry.
    __u8 handles[CHUNK_BYTES + 8];
    __u64 scratch[SCRATCH_BYTES / 8];
    /// Records on their way to the ring.
    __u64 batch[(BATCH_BYTES + RECORD_BYTES) / 8];
};

/// The members of the job. The kernel ties each entry to its task, so a reused PID finds none.
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread);
} threads SEC(".maps");

#define ARRAY(name, value_type, entries)  \
    struct {                              \
        __uint(type, BPF_MAP_TYPE_ARRAY); \
        __uint(max_entries, entries);     \
        __type(key, __u32);               \
        __type(value, value_type);        \
    } name SEC(".maps")

#ifndef PLAIN
#define HASH_FLAGS BPF_F_NO_PREALLOC
#else
// Before Linux 6.1, a probe that allocates memory for a map is unsafe, and the kernel prints a warning when it loads one.
#define HASH_FLAGS 0
#endif

#define HASH(name, key_type, value_type, entries) \
    struct {                                      \
        __uint(type, BPF_MAP_TYPE_HASH);          \
        __uint(map_flags, HASH_FLAGS);            \
        __uint(max_entries, entries);             \
        __type(key, key_type);                    \
        __type(value, value_type);                \
    } name SEC(".maps")

#define RING(name, bytes)                   \
    struct {                                \
        __uint(type, BPF_MAP_TYPE_RINGBUF); \
        __uint(max_entries, bytes);         \
    } name SEC(".maps")

ARRAY(settings, struct settings, 1);
ARRAY(counters, struct counters, 1);
ARRAY(plans, struct plan, MAX_CALLS);
ARRAY(libraries, struct library, MAX_LIBRARIES);

/// The in-process probes map this, to see when a thread has hit a probe on a function.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, MARKS);
    __type(key, __u32);
    __type(value, struct hits);
} marks SEC(".maps");

static __always_inline void *entry(void *array, __u32 index) { return bpf_map_lookup_elem(array, &index); }

#define count(counter)                                   \
    do {                                                 \
        struct counters *all = entry(&counters, 0);      \
        if (all) __sync_fetch_and_add(&all->counter, 1); \
    } while (0)

static __always_inline struct thread *thread_of(struct task_struct *task) {
    return bpf_task_storage_get(&threads, task, 0, 0);
}

/// The task's id as the recorder sees it.
static __always_inline __u32 visible_id(struct task_struct *task) {
    struct counters *all = entry(&counters, 0);
    struct upid id = {};
    if (!all) return 0;
    void *ids = &BPF_CORE_READ(task, thread_pid)->numbers[0];
    bpf_probe_read_kernel(&id, sizeof id, ids + all->namespace_level * sizeof id);
    return id.nr;
}

/// A stack pointer as records have it.
static __always_inline __u64 place_of(__u64 sp) {
    struct task_struct *task = bpf_get_current_task_btf();
    return sp - task->sas_ss_sp < task->sas_ss_size ? sp | PLACE_SIGNAL_STACK : sp;
}

#ifndef PLAIN
#define PROBE_SECTION "uprobe.s"
/// Unlike `bpf_probe_read_user` this takes page faults, which NUMA balancing causes on any page at any time.
#define read_user(to, bytes, from) bpf_copy_from_user(to, bytes, (const void *)(from))
#define repeat(rounds, step, context) bpf_loop(rounds, step, context, 0)
#define REPEATABLE(step)
#else
// Before Linux 6.1 a uprobe cannot sleep, and before 5.17 the only loop of unknown length is that over a map.
#define PROBE_SECTION "uprobe"
#define read_user(to, bytes, from) bpf_probe_read_user(to, bytes, (const void *)(from))
ARRAY(turns, __u8, 1 << 18);

struct repetition {
    __u64 rounds;
    void *context;
};

#define repeat(rounds, step, context) \
    bpf_for_each_map_elem(&turns, each_##step, &(struct repetition){(__u32)(rounds), context}, 0)
#define REPEATABLE(step)                                                                    \
    static long each_##step(void *map, __u32 *turn, void *value, struct repetition *loop) { \
        return *turn >= loop->rounds || step(*turn, loop->context);                         \
    }
#endif

/// Here no read can harm the job.
#define set_wary(is_wary)
#define WARILY
/// A derived type can be freed unseen, by a thread that is inside another call.
#define CACHES_DERIVED_TYPES 0

/// Opens a function that the verifier checks on its own, and so knows nothing about its arguments.
#define WITH_LIBRARY(thread, otherwise)                                \
    if (!thread) return otherwise;                                     \
    struct library *library = entry(&libraries, thread->call.library); \
    if (!library) return otherwise

#define WITH_PLAN(thread, otherwise)                    \
    WITH_LIBRARY(thread, otherwise);                    \
    struct plan *plan = entry(&plans, thread->call.id); \
    if (!plan) return otherwise
