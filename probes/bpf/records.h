// SPDX-License-Identifier: MIT OR GPL-2.0
// What the probes write. These bytes go to the spool unchanged, so a layout here may only grow at its end.
#pragma once
#include <linux/types.h>
#include <stdint.h>

#define MAX_ARGUMENTS 13
#define STATUS_BYTES 32
#define PATH_BYTES 256
/// Stands where a datatype's size could not be read.
#define UNKNOWN_SIZE 0x7fffffffffffffff

enum kind : uint8_t {
    // The process tree. These have a ring of their own, so that a flood of calls cannot push them out.
    KIND_BIRTH = 1,
    KIND_EXEC,
    KIND_EXIT,
    KIND_TALLY,
    // One thread's calls: an ENTER, the call's outputs, a LEAVE.
    KIND_ENTER = 16,
    KIND_LEAVE,
    KIND_DATA,
    KIND_COMM,
    KIND_REQUEST,
    KIND_WORLD,
    KIND_POLLS,
    KIND_LOST,
};

/// Starts every record. ENTER is followed by one word an argument, DATA by bytes, the others by the struct of their
/// name.
struct header {
    /// Nanoseconds on the monotonic clock.
    __u64 time;
    /// Counted up from 1 for each recording, and so never reused as a kernel id is.
    __u32 thread;
    /// ENTER: the call's id. DATA: the argument's position, and in the high byte the number of padding bytes.
    __u16 detail;
    __u8 kind;
    /// The record's length in 8-byte words, this header included.
    __u8 words;
};

struct birth {
    /// The creating thread; 0 for the job's first.
    __u32 parent;
    /// The first thread of the process.
    __u32 process;
    __u32 pid;
    __u32 tid;
    /// Created inside an MPI call, or by a thread that was.
    __u64 helper;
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
    /// Read from the library's request, since the caller ignored it. Assembly checks it against the senders.
    ORIGIN_LIBRARY,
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

/// Written when the library is initialised.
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
