// SPDX-License-Identifier: MIT OR GPL-2.0
// The memory that the probes share with the recorder's sampler. Nothing here is stored in a spool.
#pragma once
#include ARCH_HEADER
#include "records.h"

/// A return probe replaces a return address on the stack, which would end every sampled stack there. So entry probes
/// keep the latest addresses in a hash table. Its key is the thread's id times RETURN_KEY_FACTOR plus the stack address.
#define RETURN_BUCKETS 2048
#define RETURNS_PER_BUCKET 8
#define RETURN_KEY_FACTOR 0x5851f42d4c957f2dull

struct saved_return {
    __u64 key, address;
    /// When the first of the consecutive calls with this key and address began.
    __u64 since;
};

struct return_bucket {
    /// Counts the additions. Each overwrites the oldest entry.
    __u64 count;
    struct saved_return entries[RETURNS_PER_BUCKET];
};

#define SNAPSHOTS 8
#define SNAPSHOT_STACK_BYTES 32512

/// What the preloaded library's timer has found a thread doing.
struct stack_snapshot {
    __u64 time;
    /// The thread's CPU time since its previous snapshot.
    __u64 cpu_time;
    /// In the order of their DWARF numbers.
    __u64 registers[SAMPLED_REGISTERS];
    __u64 stack_bytes;
    __u8 stack[SNAPSHOT_STACK_BYTES];
};

/// The thread advances `head` and `lost`, and the recorder `tail`.
struct snapshot_ring {
    __u64 head, tail, lost;
    struct stack_snapshot snapshots[SNAPSHOTS];
};
