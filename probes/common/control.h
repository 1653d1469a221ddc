// SPDX-License-Identifier: MIT OR GPL-2.0
// How the BPF programs are configured, and what they report apart from records: failure counters, and notices that ask
// the recorder to act. Nothing here is stored in a spool.
#pragma once
#include "records.h"

#define MAX_RINGS 32

struct settings {
    /// When the user last switched the recording on or off.
    __u64 switched;
    /// The pid of the privileged helper, which is the job's tracer. All ids in records are in its PID namespace.
    __u32 helper;
    /// Makes the task iterator add threads to the job, instead of taking snapshots.
    __u32 is_attaching;
    /// The job was running before the recording began, and may have initialised MPI already.
    __u32 is_attached;
    /// The recording belongs to an unprivileged user.
    __u32 is_restricted;
    __u32 rings;
    /// The recorder's drain is woken when a ring contains this many bytes.
    __u32 wake_at;
    /// The `hazard` bits that the recorder has already dealt with.
    __u32 hazards;
    __u32 stopped;
    /// Whether any process has a Fortran binding, and whether any has an annotation that switches the recording.
    __u32 has_bindings, has_switches;
    __u32 paused;

    /// The length of a METRICS record's body; 0 without metrics.
    __u32 metrics_bytes;
    /// How many perf counters are in use.
    __u32 counters;
    __u32 records_off_cpu;
    __u32 has_budget;
    /// Open MPI's libraries have a SITE_WAIT probe.
    __u32 follows_waits;
    /// A thread whose ring contains this many bytes is stopped until there is room again.
    __u32 wait_at;
    /// Probes on functions may move into the job's processes.
    __u32 moves_probes;
    /// The `followed` bits.
    __u32 followed;
    /// What a uprobe costs on this machine, with a single step, in nanoseconds.
    __u32 probe_ns;
};

/// Global state of the BPF programs, and a counter for each way in which a probe can fail.
struct counters {
    /// The last serial number that was given to a thread.
    __u32 last_thread;
    __u32 next_ring;
    /// The depth of the helper's PID namespace.
    __u32 namespace_level;
    /// Threads for which the kernel had no memory. Neither they nor their descendants are recorded.
    __u32 untracked_threads;
    __u32 lost_tree_records;
    __u32 lost_notices;
    __u32 lost_off_cpu;
    __u32 unreadable_names;
    __u32 unreadable_counters;
    __u32 lost_dependencies;
    /// Runs on a processor whose perf counts are unknown, because the switch that began them was not reported.
    __u32 uncounted_runs;
    /// The total time for which threads were stopped on a full ring. The helper counts this, not the probes.
    __u32 waited_milliseconds;
};

/// Identifies a version of a file, by the fields of the kernel's inode.
struct file_key {
    __u64 inode;
    __u64 size;
    __u32 device;
    __u32 generation;
};

/// Why a thread needs the recorder.
enum reason : uint32_t {
    /// The thread has mapped code from a file that is not in `cleared_files`.
    REASON_MAPPED,
    /// The thread has called exec while it was not under ptrace.
    REASON_EXECUTED,
    /// The thread is passing a callback to the MPI library, or is installing a seccomp filter.
    REASON_HAZARD,
    /// The thread has started a child that is going to ptrace it, as LeakSanitizer does.
    REASON_SELF_DEBUG,
    /// The thread has made a tail call that will return to `address`.
    REASON_RETURNS,
    /// The thread is starting an OpenMP team on the function at `address`.
    REASON_FORKS,
    /// The probe at the return address `address` keeps being hit by code that has made no tail call.
    REASON_IDLE,
    /// The thread has unloaded the library that started at `address`.
    REASON_UNMAPPED,
    /// A language runtime is beginning its start-up, or has finished it.
    REASON_STARTING,
    REASON_STARTED,
    /// The thread is in an `MPI_Sendrecv` whose sender only a SITE_WAIT probe can find out.
    REASON_WAITS,
    /// The ring whose index is in `detail` is nearly full.
    REASON_FULL,
    /// The process's uprobes are hit often. The latest hit was at `address`.
    REASON_HOT,
    /// A process outside the job has started a debugger.
    REASON_DEBUGGER,
    /// The thread is creating an OpenMP task that runs the function at `address`.
    REASON_CREATES_TASK,
};

/// A thread's request to the recorder.
struct notice {
    struct file_key file;
    __u64 address;
    __u32 reason;
    __u32 pid;
    /// The file descriptor that was mapped, the `hazard`, or the ring's index.
    __u32 detail;
    /// The signal that was sent to stop the thread.
    __u32 signal;
};
