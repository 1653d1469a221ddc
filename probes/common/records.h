// SPDX-License-Identifier: MIT OR GPL-2.0
// The records that the probes write. These bytes go to the spool unchanged, so a layout here may only grow at its end.
#pragma once
#include <linux/types.h>
#include <stdint.h>

#define MAX_ARGUMENTS 13
#define STATUS_BYTES 32
#define PATH_BYTES 256
/// The longest name of an annotation, including its NUL.
#define NAME_BYTES 240
#define MAX_COUNTERS 4
#define THREAD_NAME_BYTES 16
/// Recorded for a datatype whose size could not be read.
#define UNKNOWN_SIZE 0x7fffffffffffffff

/// Recorded for a process whose exit status was not seen.
#define UNKNOWN_STATUS 0xffffffff

/// A thread waits for room in its ring until the recorder has read nothing from the ring for this long.
#define STALL_SECONDS 30

enum kind : uint8_t {
    // The process tree. These records have their own ring, so that a flood of calls cannot displace them.
    KIND_CREATION = 1,
    KIND_EXEC,
    KIND_EXIT,
    KIND_TALLY,
    // A thread's off-CPU intervals. They are a separate stream, since a context switch can interrupt any probe.
    KIND_OFF_CPU = 8,
    // A thread's call-stack samples, which the recorder writes to a stream of their own.
    KIND_SAMPLE,
    // A thread's MPI calls: a CALL, then the call's outputs, then a LEAVE. Spool format 1 has ENTER in place of CALL.
    KIND_ENTER = 16,
    KIND_LEAVE,
    KIND_DATA,
    KIND_COMM,
    KIND_REQUEST,
    KIND_WORLD,
    KIND_POLLS,
    KIND_LOST,
    KIND_CALL,
    // Functions, annotations and thread joins. These can come between MPI calls, or inside one.
    KIND_FRAME,
    KIND_NOTE,
    KIND_JOIN,
    /// Belongs to the next CALL, LEAVE, FRAME, NOTE or SCRIPT record.
    KIND_METRICS,
    // Regions and task graphs of language and task runtimes. These too can come between MPI calls, or inside one.
    KIND_SCRIPT,
    KIND_GRAPH,
    // System calls on files, pipes and sockets, and on contended mutexes: see `io_records.h`. They can come anywhere too.
    KIND_IO,
    KIND_FILE,
    KIND_PATH,
    KIND_MUTEX,
    /// A call into an OpenMP runtime: see `openmp_records.h`.
    KIND_OPENMP,
};

/// Packing stores only the words in which a record differs from its model: the last record of the same shape. The shape
/// is the header's `detail`, `kind` and `words`. MODEL_HASH maps a shape to one of MODELS slots.
#define MODELS 64
#define MODEL_WORDS 16
#define MODEL_HASH 0x9e3779b1
/// In a packed header, replaces a time difference that does not fit into 32 bits. The absolute time follows.
#define FAR_STEP 0xffffffff

/// The start of every record. ENTER is followed by one word for each argument, DATA by raw bytes, and every other kind
/// by the struct of the same name. If a record is shorter than its struct, the missing fields are zero.
struct header {
    /// Nanoseconds on the monotonic clock.
    __u64 time;
    /// The thread's serial number. It counts from 1 in each recording, and unlike a kernel id is never reused.
    __u32 thread;
    /// CALL, ENTER: the call's id. DATA: the argument's position, and in the high byte the number of padding bytes.
    /// FRAME: a `step`. NOTE: an `annotation`. SCRIPT: an `act`. GRAPH: a `relation`. SAMPLE: an `activity`.
    /// IO: an `io_call`. PATH: a `path_part`. MUTEX: a `mutex_step`. OPENMP: an `openmp_call`.
    __u16 detail;
    __u8 kind;
    /// The record's length in 8-byte words, this header included.
    __u8 words;
};

/// A new thread or process.
struct creation {
    /// The serial number of the creating thread; 0 for the job's first thread.
    __u32 parent;
    /// The serial number of the process's first thread.
    __u32 process;
    __u32 pid;
    __u32 tid;
    /// The thread is probably internal to MPI: it was created inside an MPI call, or by a thread that was.
    __u64 helper;
    /// The thread pointer, which is at or just above the `pthread_t` that `pthread_join` takes.
    __u64 handle;
    /// When an annotation in an ancestor last switched the recording on or off; 0 if none has.
    __u64 switched;
    __u64 paused;
};

struct exec {
    __u8 path[PATH_BYTES];
};

/// A run of unsuccessful polls, such as `MPI_Test`, folded into one record.
struct polls {
    __u64 first;
    __u64 last;
    /// Time spent inside the calls.
    __u64 busy;
    __u32 count;
    /// One bit for each polling function that took part.
    __u32 functions;
};

/// Enter and Leave events that were dropped because the ring was full.
struct lost {
    __u64 since;
    __u64 events;
};

/// What a thread has not yet written to its ring, and how many probes it has hit. In a TALLY record, the thread's
/// unwritten records follow this struct.
struct tally {
    struct polls polls;
    struct lost lost;
    /// How many bytes the thread has written to its ring. The unwritten records continue from there.
    __u64 written_bytes;
    /// The number of Enter and Leave events among the unwritten records.
    __u64 unwritten_events;
    __u64 traps;
    /// The number of traps in which the kernel had to single-step an instruction.
    __u64 steps;
};

struct exit {
    struct tally tally;
    /// The exit status, as `wait` reports it.
    __u32 status;
    /// This was the last thread of its process.
    __u32 last;
    /// The thread's name; empty if it equals the name of the process.
    __u8 name[THREAD_NAME_BYTES];
};

enum outcome : uint32_t {
    OUTCOME_RETURNED,
    /// An exception or `longjmp` left the call, at some time before this record's timestamp.
    OUTCOME_UNWOUND,
    /// The call ended in a jump to code that has no probe, so its result is unknown.
    OUTCOME_JUMPED,
};

/// Omitted from the record if it is all zeros, as it is for nearly every call.
struct leave {
    __s32 result;
    __u32 outcome;
};

/// A communicator as its library describes it. Sizes are 0 for the null communicator, and -1 if unreadable.
struct comm {
    __u64 handle;
    /// The library's own process name for rank 0 of the local and of the remote group; 0 if unknown.
    __u64 leader;
    __u64 remote_leader;
    __s32 rank;
    __s32 size;
    __s32 remote_size;
    __u32 reserved;
};

/// Where a recorded status comes from.
enum origin : uint32_t {
    ORIGIN_NONE,
    /// The status that MPI returned to the caller.
    ORIGIN_CALLER,
    /// Read from the library's internal request, since the caller ignored the status. The merge checks it against the
    /// sends.
    ORIGIN_LIBRARY,
    /// Like LIBRARY, but the tag is unknown.
    ORIGIN_LIBRARY_UNTAGGED,
};

/// A request that the call acted on. If `slot` is 0, this is the status of a call that takes no request.
struct request {
    /// The address of the caller's request variable.
    __u64 slot;
    __u64 handle;
    __u8 status[STATUS_BYTES];
    __u32 origin;
    __u32 failed;
};

/// Written when MPI is initialised. After an attach, it is also written in each thread's first call on a communicator.
struct world {
    struct comm world;
    __u64 self_handle;
    /// The `checked` bits of this library.
    __u64 checked;
};

/// The object layouts that gave the expected values at run time. The probes use no other layout.
enum checked : uint64_t {
    CHECKED_COMMS = 1,
    CHECKED_TYPES = 2,
    CHECKED_REQUESTS = 4,
    CHECKED_LEADERS = 8,
};

/// Flags in the bits above the stack address in a record's `place`.
enum place : uint64_t {
    PLACE_SIGNAL_STACK = 1ull << 63,
    /// The recording was off. The merge tracks the effects of such a call, but writes no event for it.
    PLACE_HIDDEN = 1ull << 62,
    /// Only a checkpoint of `--last` sets this, on a hidden call that it keeps for the sake of the object that it made.
    PLACE_EXPIRED = 1ull << 61,
};

/// Followed by one word for each argument.
struct call {
    /// The stack address of the call's return address, with `place` flags.
    __u64 place;
    /// The return address into the program, past any Fortran binding.
    __u64 caller;
};

/// What happened at a stack address. Every function that was open deeper in the stack has ended.
enum step : uint16_t {
    STEP_ENTERED,
    STEP_RETURNED,
    /// The function has made a tail call. It ends when the thread continues at the return address in `subject`.
    STEP_JUMPED,
    /// Like JUMPED, but there is no probe at the return address, so the end will not be seen.
    STEP_JUMPED_UNSEEN,
    /// The thread has reached the return address of a tail call.
    STEP_CONTINUED,
    /// An exception or `longjmp` has landed.
    STEP_UNWOUND,
    /// The two halves of a switch between user-space contexts, such as `swapcontext`.
    STEP_SUSPENDED,
    STEP_RESUMED,
    /// The process has called exec.
    STEP_REPLACED,
    /// Like ENTERED, but the recording was off. Only `--budget` uses it.
    STEP_UNRECORDED,
};

/// Properties of a function that were known when its probes were planned.
enum mark : uint8_t {
    /// The function can make a tail call, so another function can be entered at the same stack address.
    MARK_JUMPS = 1,
    /// The probed instruction can fault, and runs again if a signal handler repairs the cause.
    MARK_RESTARTS = 2,
    /// The kernel single-steps the function's entry, or its exits.
    MARK_STEPS_IN = 4,
    MARK_STEPS_OUT = 8,
};

/// An event of a traced function. The header's `detail` is a `step`.
struct frame {
    /// The stack address of the return address. Go's stacks can move, so there it counts from the top of the
    /// goroutine's stack.
    __u64 place;
    /// For ENTERED: the function's id in the low 32 bits, and its `mark` flags above them.
    __u64 subject;
    __u64 goroutine;
};

enum annotation : uint16_t {
    ANNOTATION_BEGIN,
    ANNOTATION_END,
    ANNOTATION_MARKER,
    ANNOTATION_COUNTER,
    /// The value is the bit pattern of a double.
    ANNOTATION_REAL_COUNTER,
    ANNOTATION_ON,
    ANNOTATION_OFF,
};

/// An annotation. It is followed by its name and a NUL, unless `function` identifies it.
struct note {
    __u64 value;
    /// The id of a USDT probe that does not come from `rtrace.h`; otherwise 0.
    __u32 function;
    __u32 hidden;
};

/// A successful `pthread_join` of this `pthread_t`: see `creation.handle`.
struct join {
    __u64 handle;
};

/// A thread's totals since its creation.
struct metrics {
    __u64 cpu_time, page_faults, context_switches;
    __u64 counters[MAX_COUNTERS];
};

/// An interval in which a thread was not running. It ends at the record's timestamp.
struct off_cpu_interval {
    __u64 since;
    /// When the thread became runnable. It equals `since` if the thread was preempted.
    __u64 runnable;
    __u32 from_cpu, to_cpu;
};

/// What a thread was doing when it was sampled.
enum activity : uint16_t {
    ACTIVITY_RUNNING,
    /// The thread slept in the kernel for a reason of its own, such as a timer or a file.
    ACTIVITY_BLOCKED,
    /// The thread slept until another thread or process would act: on a pipe, a socket, a futex or a child.
    ACTIVITY_WAITING,
};

struct sample {
    /// The stack's number in the spool's metadata.
    __u32 stack;
    /// The time that the sample stands for.
    __u32 nanoseconds;
};

/// Follows the `sample` of a thread that waits for a pthread mutex.
struct awaited_mutex {
    __u64 address;
    /// The id of the thread that holds it; 0 if that is unknown.
    __u32 holder;
    __u32 reserved;
};

enum runtime : uint8_t { RUNTIME_R = 1, RUNTIME_PYTHON, RUNTIME_JAVA, RUNTIME_STARPU, RUNTIME_GHC };

/// What happened at a level of a runtime's own call stack. Anything open at a deeper level has been left by an
/// exception.
enum act : uint16_t {
    ACT_ENTER,
    /// Like ENTER, unless the region with this key is already open at this level.
    ACT_ENTER_ONCE,
    ACT_LEAVE,
    ACT_UNWIND,
    /// Tracing of this thread has stopped, so the open regions will have no further events.
    ACT_CUT,
    ACT_NAME_THREAD,
};

/// The kind of a runtime's region. COLLECTION is a garbage collection.
enum part : uint8_t { PART_FUNCTION, PART_COLLECTION, PART_TASK, PART_ITERATION, PART_START_UP };

/// The level of garbage collections, which is deeper than every other.
#define COLLECTION_LEVEL 0xffffffff

/// An event of a runtime's region. For ENTER, ENTER_ONCE and NAME_THREAD, a `title` follows.
struct script {
    /// The runtime's own identifier for the region. A task has the same key in GRAPH records.
    __u64 key;
    __u32 level;
    __u32 runtime;
};

/// Followed by a name and a source file, each ending in a NUL.
struct title {
    __u32 line;
    __u8 part;
    __u8 reserved[3];
};

/// A GRAPH record is a list of words, of which the first is the subject. Tasks and data are identified by their
/// addresses.
enum relation : uint16_t {
    RELATION_CREATED,
    RELATION_SUBMITTED,
    /// The words are the task that starts the access, the task that ends it, the data, and a `sharing`.
    RELATION_ACCESS,
    /// The subject waits for the tasks that follow.
    RELATION_AFTER_TASKS,
    /// The subject has the tag that follows.
    RELATION_TAGGED,
    /// The subject is a tag, and waits for the tags that follow.
    RELATION_AFTER_TAGS,
    RELATION_FORGET_TAG,
    RELATION_FORGET_DATA,
    /// The runtime is to send the data's current value to another process. The words are the data, the peer's rank, the
    /// runtime's own tag, the communicator's handle, and whether the transfer is ordered with the accesses to the data.
    RELATION_SEND,
    RELATION_RECEIVE,
    /// The subject is the number of the iteration that submits the next tasks. Iterations can nest.
    RELATION_BEGIN_ITERATION,
    RELATION_END_ITERATION,
};

/// Consecutive accesses of the same kind do not wait for each other, unless they are exclusive.
enum sharing : uint64_t { SHARING_EXCLUSIVE, SHARING_READ, SHARING_COMMUTE, SHARING_REDUCE };
