// SPDX-License-Identifier: MIT OR GPL-2.0
// The plan of an MPI call: which of its arguments the probes read, and how. The recorder derives plans from the table
// in `src/calls`. Nothing here is stored in a spool.
#pragma once
#include "records.h"

#define MAX_CALLS 8192
#define MAX_TYPES 2
#define MAX_OUTPUTS 6
/// The number of a rank's neighbours is hidden in the library. The probes read this many entries, and the merge keeps
/// those that belong to the array.
#define MAX_NEIGHBOURS 128
/// The position of an argument that the call does not have.
#define ABSENT 0xff

/// The BPF cookie of a probe on an MPI function: 64 bits that the kernel hands to the program at each hit.
struct cookie {
    /// The probe's address as the file was linked. The load address follows from it and the instruction pointer.
    __u32 address;
    /// For an exit, this is how many words the probed instruction has yet to take off the stack.
    __u16 call;
    /// The library's id, with `site` flags in the bits above it.
    __u16 library;
};

/// Flags that describe the probed instruction.
enum site : uint16_t {
    /// The kernel has to single-step the instruction.
    SITE_STEPPED = 0x8000,
    /// A return instruction. The probe fires before it runs.
    SITE_RET = 0x4000,
    /// A jump that leaves the function.
    SITE_JUMP = 0x2000,
    /// The entry of the internal function in which Open MPI waits for a request.
    SITE_WAIT = 0x1000,
    /// The library links its frames with frame pointers.
    SITE_FRAME_RECORDS = 0x0800,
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
    /// The sum of an array of degrees. `length_argument` is that array's length, and the array is two arguments later.
    LENGTH_DEGREES,
    LENGTH_PEERS,
    LENGTH_PEERS_AT_ROOT,
    LENGTH_PEERS_UNLESS_IN_PLACE,
    LENGTH_MEMBERS,
    LENGTH_NEIGHBOURS,
};

/// A pointer argument to read after the call has returned.
struct output {
    __u8 reading;
    __u8 argument;
    __u8 length;
    __u8 length_argument;
    /// The size of an element in bytes. For a string, its greatest length in units of CHUNK_BYTES.
    __u8 width;
};

/// Which of a call's requests it acts on.
enum selection : uint8_t {
    SELECTION_NONE,
    SELECTION_ALL,
    SELECTION_ANY,
    SELECTION_SOME,
    /// All of them, without completing any.
    SELECTION_NAMED,
};

/// Kinds of callback that the library may call. A callback can throw an exception through MPI, which a return probe
/// would turn into a crash.
enum hazard : uint8_t {
    HAZARD_ERROR_HANDLER = 1,
    HAZARD_OPERATOR = 2,
    HAZARD_ATTRIBUTE = 4,
    HAZARD_REQUEST = 8,
    HAZARD_CONVERSION = 16,
};

/// What a call does that needs special handling in the probes.
enum effect : uint8_t {
    /// Initialises MPI: the probes check the library's layouts, and write a WORLD record.
    EFFECT_INITIALISE = 1,
    /// Is a matched probe, such as `MPI_Mprobe`.
    EFFECT_MATCH_MESSAGE,
    /// Receives the message of a matched probe.
    EFFECT_RECEIVE_MESSAGE,
    /// Creates a persistent receive.
    EFFECT_PREPARE_RECEIVE,
    /// Starts persistent requests.
    EFFECT_START,
};

/// Positions of the arguments that the probes themselves interpret.
struct positions {
    __u8 buffer, send_buffer, source, tag, root, comm, errhandler, op;
    __u8 requests, request_count, new_handle, flag, index, indices, status;
    /// Points to a handle that the call overwrites. The record has the handle's earlier value in place of the pointer.
    __u8 consumed;
};

/// Asks for one byte of a sent message. The byte is recorded in the upper half of the tag argument, with `PEEKED` set.
struct peek {
    /// Argument positions. A tag is never the first argument, so a `tag` of 0 means that no byte is wanted.
    __u8 tag, count;
    __u8 offset;
    /// The offset of two more bytes, or 0 for none. They are recorded from `ORIGIN_SHIFT` on, with `PEEKED_ORIGIN` set.
    __u8 origin;
};

#define PEEKED 0x100
#define PEEKED_ORIGIN 0x200
#define ORIGIN_SHIFT 16

struct plan {
    /// Positions of datatype arguments. The record has their sizes in place of the handles.
    __u8 types[MAX_TYPES];
    __u8 arguments;
    /// This function's bit in `polls.functions`, or 0 if its calls are never folded.
    __u8 poll;
    __u8 selection;
    __u8 hazard;
    __u8 effect;
    __u8 output_count;
    struct positions at;
    struct peek peek;
    struct output outputs[MAX_OUTPUTS];
};
