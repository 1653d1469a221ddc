// SPDX-License-Identifier: MIT OR GPL-2.0
// What the probes write. These bytes go to the spool unchanged, so a layout here may only grow at its end.
#pragma once
#include <linux/types.h>
#include <stdint.h>

#define MAX_ARGUMENTS 13
#define STATUS_BYTES 32
#define PATH_BYTES 256
/// The longest name of an annotation, with its NUL.
#define NAME_BYTES 240
#define MAX_COUNTERS 4
#define THREAD_NAME_BYTES 16
/// Stands where a datatype's size could not be read.
#define UNKNOWN_SIZE 0x7fffffffffffffff

/// Stands where a process's exit status was not seen.
#define UNKNOWN_STATUS 0xffffffff

enum kind : uint8_t {
    // The process tree. These have a ring of their own, so that a flood of calls cannot push them out.
    KIND_CREATION = 1,
    KIND_EXEC,
    KIND_EXIT,
    KIND_TALLY,
    // A thread's times off its processor. They are a stream of their own, since a switch can interrupt any probe.
    KIND_OFF_CPU = 8,
    // One thread's MPI calls: a CALL, the call's outputs, a LEAVE. Format 1 has ENTER in place of CALL.
    KIND_ENTER = 16,
    KIND_LEAVE,
    KIND_DATA,
    KIND_COMM,
    KIND_REQUEST,
    KIND_WORLD,
    KIND_POLLS,
    KIND_LOST,
    KIND_CALL,
    // These can come between calls, or inside one.
    KIND_FRAME,
    KIND_NOTE,
    KIND_JOIN,
    /// Belongs to the next CALL, LEAVE, FRAME, NOTE or SCRIPT.
    KIND_METRICS,
    // Of runtimes. These can come between calls too, or inside one.
    KIND_SCRIPT,
    KIND_GRAPH,
};

/// A packed record is compared with the last one of its shape: the upper half of its header's second word.
#define MODELS 64
#define MODEL_WORDS 16
#define MODEL_HASH 0x9e3779b1
/// In place of the time since the last record: the whole time follows.
#define FAR_STEP 0xffffffff

/// Starts every record. ENTER is followed by one word an argument, DATA by bytes, the others by the struct of their
/// name. Where a record ends before its struct does, the rest is zero.
struct header {
    /// Nanoseconds on the monotonic clock.
    __u64 time;
    /// Counted up from 1 for each recording, and so never reused as a kernel id is.
    __u32 thread;
    /// CALL, ENTER: the call's id. DATA: the argument's position, and in the high byte the number of padding bytes.
    /// FRAME: a `step`. NOTE: an `annotation`. SCRIPT: an `act`. GRAPH: a `relation`.
    __u16 detail;
    __u8 kind;
    /// The record's length in 8-byte words, this header included.
    __u8 words;
};

struct creation {
    /// The creating thread; 0 for the job's first.
    __u32 parent;
    /// The first thread of the process.
    __u32 process;
    __u32 pid;
    __u32 tid;
    /// Created inside an MPI call, or by a thread that was.
    __u64 helper;
    /// Its thread pointer, by which `pthread_join` names it.
    __u64 handle;
    /// An annotation in an ancestor has switched the recording on or off at this time; 0 if none has.
    __u64 switched;
    __u64 paused;
};

struct exec {
    __u8 path[PATH_BYTES];
};

/// Fruitless polls, folded.
struct polls {
    __u64 first;
    __u64 last;
    /// Time spent inside the calls.
    __u64 busy;
    __u32 count;
    /// One bit for each polling function that took part.
    __u32 functions;
};

/// Enter and Leave events that found the ring full.
struct lost {
    __u64 since;
    __u64 events;
};

/// What a thread has not yet written to its ring, and what it has cost so far. In a TALLY record, the thread's
/// unwritten records follow it.
struct tally {
    struct polls polls;
    struct lost lost;
    /// The length of the thread's stream, which the unwritten records continue.
    __u64 written_bytes;
    /// Enters and Leaves among those records.
    __u64 unwritten_events;
    __u64 traps;
    /// Those of the traps in which the kernel had to single-step an instruction.
    __u64 steps;
};

struct exit {
    struct tally tally;
    /// As `wait` reports it.
    __u32 status;
    /// The process has no other thread.
    __u32 last;
    /// Empty if it is that of the process.
    __u8 name[THREAD_NAME_BYTES];
};

enum outcome : uint32_t {
    OUTCOME_RETURNED,
    /// An exception or `longjmp` left the call at some time before this record's.
    OUTCOME_UNWOUND,
    /// The call ended in a jump to code that has no probe, so its result is unknown.
    OUTCOME_JUMPED,
};

/// Left out where it is all zeros, as it is for nearly every call.
struct leave {
    __s32 result;
    __u32 outcome;
};

/// A communicator as its library describes it. Sizes are 0 for the null communicator, and -1 if unreadable.
struct comm {
    __u64 handle;
    /// The library's own name for rank 0 of the local and of the remote group; 0 if it has none.
    __u64 leader;
    __u64 remote_leader;
    __s32 rank;
    __s32 size;
    __s32 remote_size;
    __u32 reserved;
};

enum origin : uint32_t {
    ORIGIN_NONE,
    /// The status that the caller was given.
    ORIGIN_CALLER,
    /// Read from the library's request, since the caller ignored it. The merge checks it against the senders.
    ORIGIN_LIBRARY,
    /// The same, without the tag.
    ORIGIN_LIBRARY_UNTAGGED,
};

/// A request that the call acted on. With slot 0, the status of a call that takes no request.
struct request {
    /// The address of the caller's variable.
    __u64 slot;
    __u64 handle;
    __u8 status[STATUS_BYTES];
    __u32 origin;
    __u32 failed;
};

/// Written when the library is initialised, and after an attach in each thread's first call on a communicator.
struct world {
    struct comm world;
    __u64 self_handle;
    /// The `checked` bits that hold for this library.
    __u64 checked;
};

/// Layouts that gave the known answers at run time. The probes read through no other.
enum checked : uint64_t {
    CHECKED_COMMS = 1,
    CHECKED_TYPES = 2,
    CHECKED_REQUESTS = 4,
    CHECKED_LEADERS = 8,
};

/// Bits above the stack pointer in a record's `place`.
enum place : uint64_t {
    PLACE_SIGNAL_STACK = 1ull << 63,
    /// The recording was off. What such a call did is followed, but not written.
    PLACE_HIDDEN = 1ull << 62,
};

/// Followed by one word an argument.
struct call {
    /// Where the return address lies.
    __u64 place;
    /// The return address into the program, past any Fortran binding.
    __u64 caller;
};

/// What happened at a place on the stack. Whatever lay deeper is over.
enum step : uint16_t {
    STEP_ENTERED,
    STEP_RETURNED,
    /// The function has made a tail call, and ends when the thread continues at the return address in `subject`.
    STEP_JUMPED,
    /// The same, but there is no probe at the return address.
    STEP_VANISHED,
    STEP_CONTINUED,
    /// An exception or `longjmp` has landed.
    STEP_UNWOUND,
    /// The two halves of a switch of contexts.
    STEP_SUSPENDED,
    STEP_RESUMED,
    /// The process has started another program.
    STEP_REPLACED,
    /// As ENTERED, while the recording was off. Only the budget has a use for it.
    STEP_UNRECORDED,
};

/// What was known of a function when its probes were planned.
enum mark : uint8_t {
    /// Another function can be entered in its place, as a tail call.
    MARK_JUMPS = 1,
    /// The probed instruction can fault, and is run again if a handler mends the cause.
    MARK_RESTARTS = 2,
    /// The kernel single-steps its entry, or its exits.
    MARK_STEPS_IN = 4,
    MARK_STEPS_OUT = 8,
};

struct frame {
    /// Where the return address lies. In Go it is counted from the top of the goroutine's stack, which can move.
    __u64 place;
    /// ENTERED: the function's id, and above its 32 bits the function's marks.
    __u64 subject;
    __u64 goroutine;
};

enum annotation : uint16_t {
    ANNOTATION_BEGIN,
    ANNOTATION_END,
    ANNOTATION_MARKER,
    ANNOTATION_COUNTER,
    /// Its value is the bits of a double.
    ANNOTATION_REAL_COUNTER,
    ANNOTATION_ON,
    ANNOTATION_OFF,
};

/// Followed by the name and a NUL, unless `function` names it.
struct note {
    __u64 value;
    /// For another program's USDT probe; else 0.
    __u32 function;
    __u32 hidden;
};

struct join {
    __u64 handle;
};

/// Totals since the thread began.
struct metrics {
    __u64 cpu_time, page_faults, context_switches;
    __u64 counters[MAX_COUNTERS];
};

/// It ends at the record's time.
struct off_cpu_interval {
    __u64 since;
    /// When the thread could have run again. It equals `since` if the thread was preempted.
    __u64 runnable;
    __u32 from_cpu, to_cpu;
};

enum runtime : uint8_t { RUNTIME_R = 1, RUNTIME_PYTHON, RUNTIME_JAVA, RUNTIME_STARPU, RUNTIME_GHC };

/// What has happened at a level of a runtime's own stack. Whatever lay deeper has been left by an exception.
enum act : uint16_t {
    ACT_ENTER,
    /// The same, unless the region with this key is open at this level.
    ACT_ENTER_ONCE,
    ACT_LEAVE,
    ACT_UNWIND,
    /// Nothing more will be seen of what is open.
    ACT_CUT,
    ACT_NAME_THREAD,
};

enum part : uint8_t { PART_FUNCTION, PART_COLLECTION, PART_TASK, PART_ITERATION, PART_START_UP };

/// Deeper than all else.
#define COLLECTION_LEVEL 0xffffffff

/// On entering and naming, a `title` follows.
struct script {
    /// What the runtime knows the region by; a task's is its subject in GRAPH records.
    __u64 key;
    __u32 level;
    __u32 runtime;
};

/// Followed by a name and a file, each with its NUL.
struct title {
    __u32 line;
    __u8 part;
    __u8 reserved[3];
};

/// A GRAPH record is a run of words, of which the first is the subject. Tasks and data go by their addresses.
enum relation : uint16_t {
    RELATION_CREATED,
    RELATION_SUBMITTED,
    /// The task that starts the access, the one that ends it, the data, and a `sharing`.
    RELATION_ACCESS,
    /// The subject waits for the tasks that follow.
    RELATION_AFTER_TASKS,
    /// The subject bears the tag that follows.
    RELATION_TAGGED,
    /// The subject is a tag, and waits for those that follow.
    RELATION_AFTER_TAGS,
    RELATION_FORGET_TAG,
    RELATION_FORGET_DATA,
};

/// Accesses of the same kind in a row do not wait for each other, unless they are exclusive.
enum sharing : uint64_t { SHARING_EXCLUSIVE, SHARING_READ, SHARING_COMMUTE, SHARING_REDUCE };
