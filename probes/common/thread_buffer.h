// SPDX-License-Identifier: MIT OR GPL-2.0
// The protocol and the shared memory between the preloaded library and the recorder. Nothing here is stored in a spool.
#pragma once
#include "bindings.h"
#include "call.h"

/// The environment variable with the name of the recorder's abstract socket, a colon, and the key.
#define ADDRESS_VARIABLE "RTRACE_RECORDER"
#define KEY_BYTES 32
/// The environment variable that lists the runtimes which the library is to trace.
#define RUNTIMES_VARIABLE "RTRACE_RUNTIMES"
/// The environment variable with one pattern on each line, after a + to select the Java methods that match, or a - to
/// exclude them.
#define METHODS_VARIABLE "RTRACE_JAVA_METHODS"
#define WARNING_BYTES 240
#define MAX_HOOKS 2048
#define MAX_FAULTS 500
/// The number of entries in the `marks` map of hit counters. A thread uses the entry at its id modulo this.
#define MARKS 1024
/// A thread buffer consists of the thread's state, a hash set of its calls' return addresses, and a ring of packed
/// records.
#define THREAD_BUFFER_CALLERS_AT 12288
#define THREAD_BUFFER_CALLERS 4096
#define THREAD_BUFFER_STATE_BYTES (THREAD_BUFFER_CALLERS_AT + 8 * THREAD_BUFFER_CALLERS)

/// Why a process connects to the recorder.
enum purpose : uint32_t {
    /// The process has loaded MPI. The reply has a `table`, the `control_block` and, with eBPF, the `marks` map.
    PURPOSE_TABLE,
    /// The thread is recording its first event. The reply has its thread buffer.
    PURPOSE_THREAD_BUFFER,
    /// The process is exiting, with the status in `detail`.
    PURPOSE_EXIT,
    /// The process could not redirect or record its calls. `detail` is the `errno`.
    PURPOSE_FAULT,
    /// The process has a runtime to trace. The reply has the `control_block`.
    PURPOSE_CONTROL_BLOCK,
    PURPOSE_WARNING,
    /// The thread is starting its sampling timer. The reply has its `snapshot_ring`.
    PURPOSE_SNAPSHOT_RING,
};

/// The one request of a connection. The reply is one byte, with file descriptors attached.
struct recorder_request {
    __u8 key[KEY_BYTES];
    __u32 purpose;
    __u32 detail;
    /// The ids in the process's own PID namespace.
    __u32 pid, tid;
    __u8 warning[WARNING_BYTES];
};

/// A process that could not start recording: its id in its own PID namespace, and the `errno`.
struct fault {
    __u32 pid, error;
};

/// Shared between the recorder and all the job's processes on a host.
struct control_block {
    /// A futex on which the recorder's drain sleeps.
    __u32 wake_futex;
    /// The recording has ended, and calls go straight to MPI.
    __u32 stopped;
    /// Counts how often the recording was switched on or off. A run of folded polls must not span a switch.
    __u32 switches;
    /// The cycle counter runs at a constant rate, so the library may use it as a clock.
    __u32 has_steady_ticks;
    /// Counts the processes that could not reach the socket, even when `faults` is full.
    __u32 fault_count;
    /// A thread has given up waiting for room in its ring. The recorder clears this when it reads rings again.
    __u32 has_stalled;
    /// The recorder takes samples, for which it reads the job's memory.
    __u32 is_sampled;
    /// The recorder has no perf events, so each thread samples itself after this many nanoseconds of CPU time.
    __u32 timer_period;
    /// A robust mutex that the recorder keeps locked. The kernel sets FUTEX_OWNER_DIED in its first word if the
    /// recorder dies.
    __u64 recorder_lock[8];
    struct fault faults[MAX_FAULTS];
};

/// Counts the hits of BPF probes on functions, for the threads that share one entry of `marks`. It fills a cache line.
struct hits {
    __u64 count, reserved[7];
};

/// An MPI function that the library intercepts.
struct hook {
    __u64 function;
    __u32 call;
    /// After this call, a datatype's handle may stand for a different type.
    __u8 changes_types;
    /// The call is intercepted only for `changes_types`, and is not recorded.
    __u8 is_silent;
    struct plan plan;
};

struct binding_return {
    __u64 address;
    struct binding_frame frame;
};

/// One process's hooks. An array of `binding_return` follows the struct. Both are sorted by address.
struct table {
    struct library library;
    __u64 load_address;
    __u32 hook_count, return_count;
    struct hook hooks[MAX_HOOKS];
};

/// The part of a thread's state that the recorder reads. The thread's `open_call` follows it. The head of the ring is
/// `tally.written_bytes`.
struct thread_buffer {
    struct tally tally;
    /// A sequence lock: odd while the thread changes the tally or its open call.
    __u64 version;
    /// When the thread ended; 0 until then.
    __u64 closed;
    /// In nanoseconds: how long the thread has waited for room in its ring, and the cost of one reading of the clock.
    __u64 waited, clock_cost;
    /// Counts the additions to the set of callers.
    __u64 callers;
    /// The recorder writes the remaining fields. `mark` is the thread's index in `marks`.
    __u64 tail, ring_bytes, mark;
    __u32 id, reserved;
};
