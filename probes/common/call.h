// SPDX-License-Identifier: MIT OR GPL-2.0
// The state of the MPI call that a thread is in.
//
// The code in this folder is compiled into both the BPF programs and the preloaded library. Each of the two supplies
// the same headers for it: `platform.h` (`struct thread`, and reading the job's memory), `rings.h`, `metrics.h`,
// `handles.h` and `ignored_status.h`.
#pragma once
#include ARCH_HEADER
#include "library.h"
#include "plan.h"

/// A call is identified by its *slot*: the address of the word below the caller's stack pointer. That is where x86-64
/// pushes the return address, and arguments that are not in registers follow it.
#define SLOT_BYTES 8
/// The slot of a function that has not moved its stack pointer yet, or has moved it back.
#define entry_slot(registers) (stack_pointer(registers) - SLOT_DEPTH)

/// The largest body of a record that `begin_record` has room for.
#define CHUNK_BYTES 256
/// A batch is flushed once it has this many bytes.
#define BATCH_BYTES 1024
#define RECORD_BYTES (sizeof(struct header) + CHUNK_BYTES)
#define SCRATCH_BYTES 640
#define CACHED_TYPES 16

/// The outermost MPI call that a thread is in.
struct open_call {
    /// The call's slot; 0 outside a call.
    __u64 sp;
    __u64 return_address;

    /// When the call began.
    __u64 entered;
    /// What to add to an address in the MPI library's file to get its address in this process.
    __u64 load_address;
    /// `origin` and `arguments` must be adjacent: together they are the body of the CALL record.
    struct call origin;
    __u64 arguments[16];
    __u32 id, library;
    /// Whether the CALL record has been written. For a poll, that waits until the poll turns out to be successful.
    __u32 announced;
    __u32 request_count;
    /// The thread's metrics when the call began.
    struct metrics metrics;
};

/// An entry of a thread's cache of datatype sizes.
struct type_size {
    __u64 handle, bytes;
};

static inline struct header header_of(__u32 thread, __u64 time, enum kind kind, __u32 body_bytes) {
    return (struct header){time, thread, 0, kind, (sizeof(struct header) + body_bytes + 7) / 8};
}
