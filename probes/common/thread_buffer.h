// SPDX-License-Identifier: MIT OR GPL-2.0
// What the recorder and the in-process probes tell each other. None of it is stored.
#pragma once
#include "call.h"

/// It holds the name of the recorder's abstract socket, a colon, and the key.
#define ADDRESS_VARIABLE "RTRACE_RECORDER"
#define KEY_BYTES 32
/// The names of the runtimes that are traced in the process.
#define RUNTIMES_VARIABLE "RTRACE_RUNTIMES"
/// A pattern a line, after a + to choose the methods that match, or a - to leave them out.
#define METHODS_VARIABLE "RTRACE_JAVA_METHODS"
#define WARNING_BYTES 240
#define MAX_HOOKS 2048
#define MAX_FAULTS 500
#define MARKS 1024
/// A thread buffer has its thread's state, a hash set of the return addresses of its calls, and a ring of packed records.
#define THREAD_BUFFER_CALLERS_AT 12288
#define THREAD_BUFFER_CALLERS 4096
#define THREAD_BUFFER_STATE_BYTES (THREAD_BUFFER_CALLERS_AT + 8 * THREAD_BUFFER_CALLERS)

enum purpose : uint32_t {
    /// It has loaded MPI. The answer has a `table`, the `control_block`, and with eBPF the marks.
    PURPOSE_TABLE,
    /// The thread is making its first call. The answer has its thread buffer.
    PURPOSE_THREAD_BUFFER,
    /// It is exiting, with the status in `detail`.
    PURPOSE_EXIT,
    /// It could not redirect calls, for the `errno` in `detail`.
    PURPOSE_FAULT,
    /// It has a runtime that is to be traced. The answer has the `control_block`.
    PURPOSE_CONTROL_BLOCK,
    PURPOSE_WARNING,
};

/// A connection carries one of these, and then one byte with descriptors in return.
struct hello {
    __u8 key[KEY_BYTES];
    __u32 purpose;
    __u32 detail;
    /// As the process knows them.
    __u32 pid, tid;
    __u8 warning[WARNING_BYTES];
};

/// A process that could not start recording, by the id that it knows, and the `errno`.
struct fault {
    __u32 pid, error;
};

/// For the whole job.
struct control_block {
    /// A futex that the drain waits on.
    __u32 bell;
    __u32 stopped;
    /// Counts the switches of the recording, none of which may lie in a fold of polls.
    __u32 switches;
    __u32 has_steady_ticks;
    /// Of processes that cannot reach the socket. The count goes on when the list is full.
    __u32 fault_count;
    /// A thread has given up waiting for the recorder. That clears it when it is back.
    __u32 has_stalled;
    /// A robust mutex that the recorder holds. The kernel marks its first word if the recorder dies.
    __u64 recorder_lock[8];
    struct fault faults[MAX_FAULTS];
};

/// How often the threads with this mark have hit a probe on a function. It fills a cache line.
struct hits {
    __u64 count, reserved[7];
};

struct hook {
    __u64 function;
    __u32 call;
    /// A datatype's handle may mean something else afterwards.
    __u8 changes_types;
    /// It is there for that alone.
    __u8 is_silent;
    struct plan plan;
};

struct binding_return {
    __u64 address;
    struct binding_frame frame;
};

/// One process's hooks and, after it, the return addresses in its Fortran bindings. Both are in ascending order.
struct table {
    struct library library;
    __u64 load_address;
    __u32 hook_count, return_count;
    struct hook hooks[MAX_HOOKS];
};

/// What the recorder reads of a thread; its open call follows. The ring's head is `tally.written_bytes`.
struct thread_buffer {
    struct tally tally;
    /// Odd while the thread changes the tally or its call.
    __u64 version;
    /// When the thread ended.
    __u64 closed;
    /// Nanoseconds: what it has waited for room, and what reading the clock takes.
    __u64 waited, clock_cost;
    /// Counts the additions to the set of callers.
    __u64 callers;
    /// The recorder writes these.
    __u64 tail, ring_bytes, mark;
    __u32 id, reserved;
};
