// SPDX-License-Identifier: MIT OR GPL-2.0
// Keeps the return addresses that return probes replace, so that the sampler can unwind past them.
#pragma once
#include "platform.h"
#include "samples.h"

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, RETURN_BUCKETS);
    __type(key, __u32);
    __type(value, struct return_bucket);
} saved_returns SEC(".maps");

/// `slot` is the stack address of the return address. Threads that share a bucket do not lock it: the sampler checks
/// each address that it takes.
static __always_inline void save_return(const struct thread *thread, __u64 slot, __u64 address) {
    __u64 key = thread->tid * RETURN_KEY_FACTOR + slot;
    struct return_bucket *bucket = array_entry(&saved_returns, (key * RETURN_KEY_FACTOR >> 32) % RETURN_BUCKETS);
    if (!bucket) return;
    __u64 count = bucket->count;
    const struct saved_return *last = &bucket->entries[(count - 1) % RETURNS_PER_BUCKET];
    if (last->key == key && last->address == address) return;
    bucket->entries[count % RETURNS_PER_BUCKET] = (struct saved_return){key, address, thread->now};
    bucket->count = count + 1;
}
