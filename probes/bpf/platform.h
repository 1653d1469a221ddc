// SPDX-License-Identifier: MIT OR GPL-2.0
// The state that the BPF programs keep for each thread, their global maps, and what `common/` needs from them.
#pragma once
#include "control.h"
#include "io_records.h"
#include "kernel.h"
#include "sites.h"
#include "thread_buffer.h"
#include "verifier.h"

/// A thread's scheduling state, which is updated at each context switch.
struct schedule {
    /// When the thread's current run, or its current off-CPU interval, began.
    __u64 since;
    __u64 runnable;
    __u64 cpu_time;
    /// Perf counts: the sum over earlier runs, the processor's values at the start of this run, and the thread's total
    /// when `before_probe` last ran.
    __u64 counters[MAX_COUNTERS], bases[MAX_COUNTERS], readings[MAX_COUNTERS];
    /// The kernel's `sum_exec_runtime` when the thread last left a processor.
    __u64 runtime;
    __u32 cpu, switches;
    /// If a running thread has this set, the tracepoint did not report the switch that resumed it.
    __u32 is_off_cpu;
};

/// A thread's state for the probes on functions and runtimes.
struct frames {
    /// The last hit, for detecting duplicates.
    __u64 ip, sp, generation;
    /// No recorded function is open below this stack address.
    __u64 floor;
    /// The argument and the stack address of the `pthread_join` that is in progress.
    __u64 joined_handle, join_place;
    /// No recorded region of a runtime is open at this level, or deeper.
    __u64 free_level;
};

struct thread {
    __u32 id, process, pid, tid;
    /// The ring's index plus one; 0 until the first flush.
    __u32 ring;
    /// The thread was created inside an MPI call, or by a thread that was.
    __u32 is_mpi_internal;
    /// The thread is not under ptrace, although its process is.
    __u32 avoids_ptrace;
    /// After an attach: the thread has checked the library's layouts, and has done so again once MPI was sure to be
    /// initialised.
    __u16 has_checked_layouts, has_written_world;
    /// The thread's ring was nearly full at the last flush.
    __u32 needs_room;
    /// A sequence lock for `visit_threads`, which runs on another processor: odd while a probe changes this struct.
    __u32 version;
    __u32 batch_bytes;
    __u32 spilled_chunks;
    /// The thread's index in `marks`.
    __u32 mark;
    /// SITE_FRAME_RECORDS of the open call.
    __u32 has_frame_records;
    __u64 now;
    /// The probe whose hit has shown the process to be hot; 0 once that has been reported.
    __u64 hot_address;
    /// For `MPI_Sendrecv`: the last request that Open MPI waited for; MPICH's first free requests on entry; and a hash
    /// of the status in the first of those.
    __u64 awaited_request, free_requests[3], free_status;
    struct tally tally;
    struct open_call call;
    struct frames frames;
    struct schedule schedule;
    struct system_call system_call;
    __u64 system_calls;
    struct known_file known_files[KNOWN_FILES];
    /// The kernel's `dentry` and `vfsmount` at which the writing of a path stands.
    struct {
        __u64 entry, mount;
    } walk;
    /// Caches the sizes of Open MPI's predefined datatypes, which never change.
    struct type_size type_sizes[CACHED_TYPES];
    /// The first request handles of the open call, as they were on entry.
    __u8 handles[CHUNK_BYTES + 8];
    __u64 scratch[SCRATCH_BYTES / 8];
    /// Records that have not been sent to the ring yet.
    __u64 batch[(BATCH_BYTES + RECORD_BYTES) / 8];
};

/// The threads of the job. The kernel ties each entry to its task, so a task that reuses a pid has none.
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread);
} threads SEC(".maps");

ARRAY(settings, struct settings, 1);
ARRAY(counters, struct counters, 1);
ARRAY(plans, struct plan, MAX_CALLS);
ARRAY(libraries, struct library, MAX_LIBRARIES);

/// The preloaded library maps this, to see when a thread has hit a uprobe, and to share the switches of the recording.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, MARKS);
    __type(key, __u32);
    __type(value, struct hits);
} marks SEC(".maps");

/// Increments a field of `struct counters`.
#define increment(counter)                                \
    do {                                                  \
        struct counters *all = array_entry(&counters, 0); \
        if (all) __sync_fetch_and_add(&all->counter, 1);  \
    } while (0)

static __always_inline struct thread *thread_of(struct task_struct *task) {
    return bpf_task_storage_get(&threads, task, 0, 0);
}

/// These two enclose all changes to the tally and the batch, so that `visit_threads` can detect a torn snapshot.
static __always_inline void begin_update(struct thread *thread) {
    thread->version++;
    release_fence();
}

static __always_inline void end_update(struct thread *thread) {
    release_fence();
    thread->version++;
}

/// The task's id in the recorder's PID namespace.
static __always_inline __u32 visible_id(struct task_struct *task) {
    struct counters *all = array_entry(&counters, 0);
    struct upid id = {};
    if (!all) return 0;
    void *ids = &BPF_CORE_READ(task, thread_pid)->numbers[0];
    bpf_probe_read_kernel(&id, sizeof id, ids + all->namespace_level * sizeof id);
    return id.nr;
}

/// Turns a stack address into the `place` of a record.
static __always_inline __u64 place_of(__u64 sp) {
    struct task_struct *task = bpf_get_current_task_btf();
    return sp - task->sas_ss_sp < task->sas_ss_size ? sp | PLACE_SIGNAL_STACK : sp;
}

static __always_inline __u64 probe_ns(void) {
    struct settings *config = array_entry(&settings, 0);
    return config ? config->probe_ns : 0;
}

/// In BPF every read is checked, and none can harm the job.
#define set_checked_reads(checks_reads)
#define WITH_CHECKED_READS
/// Sizes of derived datatypes are not cached: a thread inside another MPI call can free such a type unseen.
#define CACHES_DERIVED_TYPES 0

/// These begin a global function, which the verifier checks on its own, knowing nothing about its arguments. They
/// declare `library` and `plan`, or return `otherwise`.
#define WITH_LIBRARY(thread, otherwise)                                      \
    if (!thread) return otherwise;                                           \
    struct library *library = array_entry(&libraries, thread->call.library); \
    if (!library) return otherwise

#define WITH_PLAN(thread, otherwise)                          \
    WITH_LIBRARY(thread, otherwise);                          \
    struct plan *plan = array_entry(&plans, thread->call.id); \
    if (!plan) return otherwise
