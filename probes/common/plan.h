// SPDX-License-Identifier: MIT OR GPL-2.0
// What the recorder and the probes tell each other. None of it is stored.
#pragma once
#include "records.h"

#define MAX_CALLS 8192
#define MAX_LIBRARIES 1024
#define MAX_RINGS 32
/// A thread waits for room in its ring until the recorder has taken nothing from that for so long.
#define STALL_SECONDS 30
#define MAX_TYPES 2
#define MAX_OUTPUTS 6
#define MAX_CANDIDATES 192
/// A neighbourhood's size is hidden in the library, so this many entries are read and the merge takes what belongs.
#define MAX_NEIGHBOURS 128
/// In place of an argument's position: the call has no such argument.
#define ABSENT 0xff

/// Handed to a probe at each hit, as 64 bits.
struct cookie {
    /// Where the probe sits, as the file was linked. The load address follows from it.
    __u32 address;
    __u16 call;
    /// A library's id, with `site` bits above it.
    __u16 library;
};

enum site : uint16_t {
    SITE_STEPPED = 0x8000,
    /// On a `ret`, before it runs.
    SITE_RET = 0x4000,
    /// On a jump that leaves the function.
    SITE_JUMP = 0x2000,
    /// On the function in which Open MPI waits for a request of its own.
    SITE_WAIT = 0x1000,
};

/// How to read an argument once the call has returned.
enum reading : uint8_t {
    READING_INT = 1,
    READING_HANDLE,
    READING_COMM,
    READING_ARRAY,
    READING_TYPES,
    READING_STRING,
};

/// Where an array's length comes from.
enum length : uint8_t {
    LENGTH_ARGUMENT,
    /// The sum of an array, which `length_argument` counts and the next argument but one holds.
    LENGTH_DEGREES,
    LENGTH_PEERS,
    LENGTH_PEERS_AT_ROOT,
    LENGTH_PEERS_UNLESS_IN_PLACE,
    LENGTH_MEMBERS,
    LENGTH_NEIGHBOURS,
};

struct output {
    __u8 reading;
    __u8 argument;
    __u8 length;
    __u8 length_argument;
    /// Bytes an element.
    __u8 width;
};

/// Which of a call's requests it acts on.
enum selection : uint8_t {
    SELECTION_NONE,
    SELECTION_ALL,
    SELECTION_ANY,
    SELECTION_SOME,
    /// All, without completing them.
    SELECTION_NAMED,
};

/// User code that the library will call, and that may throw through it.
enum hazard : uint8_t {
    HAZARD_ERROR_HANDLER = 1,
    HAZARD_OPERATOR = 2,
    HAZARD_ATTRIBUTE = 4,
    HAZARD_REQUEST = 8,
    HAZARD_CONVERSION = 16,
};

enum duty : uint8_t {
    /// Check the library's layouts, and write a WORLD record.
    DUTY_INITIALISE = 1,
    DUTY_MATCH_MESSAGE,
    DUTY_RECEIVE_MESSAGE,
    DUTY_PREPARE_RECEIVE,
    DUTY_START,
};

/// Positions of the arguments that the probes themselves interpret.
struct positions {
    __u8 buffer, send_buffer, source, tag, root, comm, errhandler, op;
    __u8 requests, request_count, new_handle, flag, index, indices, status;
    /// Points to a handle that the call overwrites; the record holds the handle.
    __u8 consumed;
};

/// A byte of a message that is recorded, with `PEEKED` above it, in the upper half of the tag's word.
struct peek {
    /// Positions. A tag is never the first argument, so 0 means that no byte is wanted.
    __u8 tag, count;
    __u8 offset, reserved;
};

#define PEEKED 0x100

struct plan {
    /// Positions of datatypes; the record holds their sizes.
    __u8 types[MAX_TYPES];
    __u8 arguments;
    /// This function's bit in `polls.functions`, or 0 if it is not folded.
    __u8 poll;
    __u8 selection;
    __u8 hazard;
    __u8 duty;
    __u8 output_count;
    struct positions at;
    struct peek peek;
    struct output outputs[MAX_OUTPUTS];
};

enum family : uint8_t {
    FAMILY_UNKNOWN,
    /// Handles are pointers.
    FAMILY_OPEN_MPI,
    /// Handles are 32-bit indices into pools.
    FAMILY_MPICH,
    /// MPICH's objects behind the standard ABI: small constants, or pointers.
    FAMILY_STANDARD,
};

enum addressing : uint64_t {
    ADDRESSING_CONSTANT,
    ADDRESSING_RELATIVE,
    /// Through the library's global offset table, since an executable may hold the only live copy of a symbol.
    ADDRESSING_INDIRECT,
};

struct address {
    __u64 value;
    __u64 addressing;
};

/// An int in an object: at `offset`, behind the pointer at `via` if that is not 0.
struct field {
    __u16 via;
    __u16 offset;
};

/// What the probes find out when a process initialises the library. Addresses are as linked.
struct findings {
    __u64 checked;
    __u32 builtin_comms, comm_pool, pair_types, type_pool, request_pool, reserved;
};

struct library {
    struct address world, self_comm, int_type, double_type, empty_request, no_op;
    struct address plain_errhandlers[3];
    /// Open MPI's table of its point-to-point layer's functions, and that layer's description.
    struct address pml, pml_component;
    /// Where that table has the blocking receive, and the size of `MPI_Recv`'s frame when it calls that.
    __u32 pml_receive, receive_frame_bytes;
    __u64 in_place, status_ignore;
    __s32 any_source, any_tag, proc_null, root;
    struct field rank, size, remote_size;
    /// Where MPICH keeps a request's status.
    __u8 request_status;
    __u8 family, handle_bytes, status_bytes;
    struct findings found;
    /// Data that the library's query functions refer to; MPICH's object pools are among it.
    __u32 candidates[MAX_CANDIDATES];
    /// Sizes of the standard ABI's predefined datatypes, from handle 0x200 on; 0 if there is none.
    __u8 standard_sizes[256];
};

struct settings {
    /// When `paused` was last set.
    __u64 switched;
    /// The process that holds the job. Its PID namespace is that of all ids in records.
    __u32 helper;
    /// The task iterator takes in new members, in place of its usual work.
    __u32 is_attaching;
    /// The job was running before, and may have initialised MPI.
    __u32 is_attached;
    /// The recording is that of a user without privilege.
    __u32 is_restricted;
    __u32 rings;
    /// The drain is woken when a ring holds this many bytes.
    __u32 wake_at;
    /// The hazards that the recorder already knows of.
    __u32 hazards;
    __u32 stopped;
    /// Some process has a Fortran binding, or an annotation that switches the recording.
    __u32 has_bindings, has_switches;
    __u32 paused;

    /// The length of a METRICS record's body; 0 without metrics.
    __u32 metrics_bytes;
    __u32 counters;
    __u32 records_off_cpu;
    __u32 has_budget;
    /// Open MPI's libraries have a SITE_WAIT probe.
    __u32 follows_waits;
    /// A thread whose ring holds this many bytes is stopped until there is room again.
    __u32 wait_at, reserved;
};

/// Every way in which a probe gives up has a counter.
struct counters {
    __u32 last_thread;
    __u32 next_ring;
    __u32 namespace_level;
    /// Threads for which the kernel had no memory; they and their descendants are not recorded.
    __u32 untracked_threads;
    __u32 lost_tree_records;
    __u32 lost_notices;
    __u32 lost_off_cpu;
    __u32 unreadable_names;
    __u32 unreadable_counters;
    __u32 lost_dependencies;
    __u32 uncounted_runs;
    /// For how long threads were stopped for room in their rings, summed. The helper counts this one.
    __u32 waited_milliseconds;
};

/// Names a file's contents, in the kernel's terms.
struct file_key {
    __u64 inode;
    __u64 size;
    __u32 device;
    __u32 generation;
};

enum reason : uint32_t {
    /// It has mapped code from a file that the recorder has not cleared.
    REASON_MAPPED,
    /// It has started a program while not held.
    REASON_EXECUTED,
    /// It is handing the library a callback.
    REASON_HAZARD,
    /// It has started a child that is going to `ptrace` it, as LeakSanitizer does.
    REASON_SELF_DEBUG,
    /// It has made a tail call that will return to `address`.
    REASON_RETURNS,
    /// It is starting an OpenMP team on the function at `address`.
    REASON_FORKS,
    /// The probe for `address` is being passed again and again, by code that made no tail call.
    REASON_IDLE,
    /// It has unloaded the library that started at `address`.
    REASON_UNMAPPED,
    /// A runtime is beginning its start-up, or has finished it.
    REASON_STARTING,
    REASON_STARTED,
    /// It is making a `Sendrecv` whose sender only a SITE_WAIT probe can tell.
    REASON_WAITS,
    /// The ring with the index in `detail` is filling up.
    REASON_FULL,
};

/// Why a thread needs the recorder.
struct notice {
    struct file_key file;
    __u64 address;
    __u32 reason;
    __u32 pid;
    /// The descriptor that was mapped, or the hazard.
    __u32 detail;
    /// What the thread was sent to make it stop.
    __u32 signal;
};

#define MAX_BINDINGS 4

/// Where a process has the code of a Fortran binding.
struct binding {
    __u64 start, end;
    /// Added to an address, it gives the key of its `binding_frame`.
    __u64 to_key;
};

struct bindings {
    struct binding all[MAX_BINDINGS];
};

/// How to get from a return address in a binding to the next one.
struct binding_frame {
    /// From the stack pointer, or the frame pointer, to just above the return address.
    __u32 bytes;
    __u16 from_frame_pointer;
    /// How far below that the caller's frame pointer is saved; 0 if the register still has it.
    __u16 saved_frame_pointer;
};
