// SPDX-License-Identifier: MIT OR GPL-2.0
// What both kinds of probe remember of the MPI call that a thread is in. The code in this folder serves both: each has
// a `platform.h` with its `struct thread`, and its way to read memory and to send records.
#pragma once
#include "plan.h"

#define CHUNK_BYTES 256
#define BATCH_BYTES 1024
#define RECORD_BYTES (sizeof(struct header) + CHUNK_BYTES)
#define SCRATCH_BYTES 640
#define PAGE_BYTES 4096
#define CACHED_TYPES 16

#define fence() asm volatile("" ::: "memory")

/// The outermost MPI call that a thread is in.
struct open_call {
    /// Where the return address lies; 0 outside a call.
    __u64 sp;
    __u64 return_address;

    __u64 entered;
    __u64 load_address;
    /// These two are the body of its record.
    struct call origin;
    __u64 arguments[16];
    __u32 id, library;
    /// A poll's ENTER waits until the poll turns out to be fruitful.
    __u32 announced;
    __u32 request_count;
    struct metrics metrics;
};

struct type_size {
    __u64 handle, bytes;
};

static inline struct header header_of(__u32 thread, __u64 time, enum kind kind, __u32 body_bytes) {
    return (struct header){time, thread, 0, kind, (sizeof(struct header) + body_bytes + 7) / 8};
}
