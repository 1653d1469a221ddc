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
#define TEXT_BYTES 240
#define MAX_HOOKS 2048
#define MAX_FAULTS 500
/// Functions with higher ids cannot be dropped from patched code, and may lack their source lines.
#define MAX_FUNCTIONS (1 << 17)
/// The number of entries in the `marks` map. A thread or process uses the entry at its id modulo this.
#define MARKS 1024
/// A thread buffer consists of the thread's state, a ring of `buffer_use`, a hash set of its calls' return addresses,
/// and a ring of packed records.
#define THREAD_BUFFER_USES_AT 12288
#define THREAD_BUFFER_USES 128
#define THREAD_BUFFER_CALLERS_AT 16384
#define THREAD_BUFFER_CALLERS 4096
/// The ring starts on a page of its own.
#define THREAD_BUFFER_STATE_BYTES \
    ((THREAD_BUFFER_CALLERS_AT + 8 * THREAD_BUFFER_CALLERS + MAX_PAGE_BYTES - 1) / MAX_PAGE_BYTES * MAX_PAGE_BYTES)

/// The signals that the preloaded library blocks while it does its own work: all but SIGKILL, SIGSTOP and SIGSYS. The
/// BPF probes take this mask as a sign that a call of the C library is not the job's.
#define BUSY_SIGNALS (~(1ull << 8 | 1ull << 18 | 1ull << 30))

/// Why a process connects to the recorder.
enum purpose : uint32_t {
    /// The process has loaded MPI. The reply has a `table`, the `control_block` and, with eBPF, the `marks` map.
    PURPOSE_TABLE,
    /// The thread is recording its first event. The reply has a thread buffer. `detail` is 1 if it has had one before.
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
    /// The loader is about to initialise the file that `text` names, which has code at `address`. `detail` is a
    /// `files`.
    PURPOSE_LOADED,
    /// Patched code has made a tail call that will return to `address`.
    PURPOSE_RETURNS,
    /// Patched code is starting an OpenMP team on the function at `address`.
    PURPOSE_FORKS,
    /// The hook at `address` belongs to a function that `--budget` has dropped.
    PURPOSE_DROPPED,
    /// Patched code is creating an OpenMP task that runs the function at `address`.
    PURPOSE_CREATES_TASK,
    /// `rtrace attach --fast` has loaded the library. The reply has the `control_block` and the `marks` map.
    PURPOSE_ATTACH,
};

/// For `rtrace attach --fast`: the library's function that takes the value of ADDRESS_VARIABLE, and its `attachment`.
#define ATTACH_FUNCTION "rtrace_attach"
#define ATTACHMENT_VARIABLE "rtrace_attachment"

/// The process records nothing until the recorder, which has stopped it, stores `control_block` at the address `slot`.
struct attachment {
    /// Both are 0 until the library is ready.
    __u64 slot, control_block;
    /// The process's MPI calls go through the library.
    __u64 has_mpi;
};

/// Which files PURPOSE_LOADED is about.
enum files : uint32_t {
    FILES_ONE,
    /// Others have been loaded along with it.
    FILES_SEVERAL,
    /// The program is starting, and none of its files has been initialised.
    FILES_FIRST,
};

/// In `recorder_request.area`: the process cannot map another area.
#define NO_AREA 1

/// The one request of a connection.
struct recorder_request {
    __u8 key[KEY_BYTES];
    __u32 purpose;
    __u32 detail;
    /// The ids in the process's own PID namespace.
    __u32 pid, tid;
    __u64 address;
    /// When a request is repeated after ANSWER_NEEDS_AREA: the new area, and the function that its hooks must call.
    __u64 area, handler;
    __u8 text[TEXT_BYTES];
};

enum answer : uint64_t {
    ANSWER_DONE,
    ANSWER_FAILED,
    /// The process is to map an area for trampolines near the reply's `address`, and then to ask again. The reply has
    /// the `control_block` and, with eBPF, the `marks` map.
    ANSWER_NEEDS_AREA,
};

/// File descriptors may be attached.
struct recorder_reply {
    __u64 answer, address;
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
    /// Events that were lost because signal handlers had interrupted all of a thread's buffers.
    __u32 nested_losses;
    __u32 unreadable_names;
    __u32 has_budget;
    /// The recorder has no perf events, so each thread samples itself after this many nanoseconds of CPU time.
    __u32 timer_period;
    /// The `followed` bits, for the hooks on system calls.
    __u32 followed;
    __u32 reserved;
    /// The user's last switch of the recording, as `switch_word` packs it.
    __u64 switched;
    /// Counts the additions to `called`.
    __u64 called_count;
    /// A robust mutex that the recorder keeps locked. The kernel sets FUTEX_OWNER_DIED in its first word if the
    /// recorder dies.
    __u64 recorder_lock[8];
    struct fault faults[MAX_FAULTS];
    /// One bit for each function's id: patched code has called it; `--budget` has dropped it.
    __u64 called[MAX_FUNCTIONS / 64], dropped[MAX_FUNCTIONS / 64];
};

/// A pause or a resumption in one word. Of two such words, the later one is greater.
#define switch_word(time, is_paused) ((__u64)(time) << 1 | (is_paused))

/// An entry of `marks`, which the BPF probes share with the preloaded library. It fills a cache line.
struct hits {
    /// The hits of uprobes on functions, by the threads that share this entry.
    __u64 count;
    /// The last switch that the process `switch_owner` has made itself, as `switch_word` packs it.
    __u64 switched, switch_owner;
    /// The hits by the processes that share this entry, and when that count began.
    __u64 recent_count, recent_since;
    /// One of those processes has run patched code.
    __u64 has_patches;
    /// A uprobe has seen one of them switch between fibers.
    __u64 has_fibers;
    __u64 reserved;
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
    /// The process has unmapped the buffer.
    __u64 is_closed;
    /// How many threads have used the buffer.
    __u64 use_count;
    /// In nanoseconds: how long threads have waited for room in the ring, and the cost of one event.
    __u64 waited, event_cost;
    /// The tally's `traps` times `event_cost`, plus `waited`, when the current use began.
    __u64 earlier_cost;
    /// Counts the additions to the set of callers.
    __u64 callers;
    /// The recorder writes the remaining fields. `mark` is the thread's index in `marks`.
    __u64 tail, ring_bytes, mark;
    /// The recorder has finished with this many uses.
    __u64 finished_uses;
    /// The process's id in the recorder's PID namespace.
    __u64 pid;
};

/// One thread's use of a thread buffer. When a thread ends, its buffer passes to the process's next thread.
struct buffer_use {
    /// The ring's head when the use began.
    __u64 first_byte;
    /// When the use began and ended. `ended` is 0 until then.
    __u64 began, ended;
    __u32 tid;
    /// The nanoseconds that recording has cost the thread, in units of 1024. It is set along with `ended`.
    __u32 cost;
};
