// SPDX-License-Identifier: MIT OR GPL-2.0
// Sends a thread's batch of records to its ring buffer. One ring operation serves about ten MPI calls.
#pragma once
#include "platform.h"

struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, MAX_PAGE_BYTES);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, MAX_RINGS);
    __type(key, __u32);
    __array(values, struct ring);
} rings SEC(".maps");

/// Wakes the recorder's drain only when the ring's fill passes `wake_at`. Otherwise the drain reads on its own timer.
/// The kernel's ring buffer does the memory ordering.
static __always_inline long ring_output(void *ring, void *data, __u64 bytes, __u64 wake_at) {
    __u64 before = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
    // The window is wide enough that racing producers cannot all miss it.
    int wake = before >= wake_at && before < wake_at + 2 * BATCH_BYTES;
    return bpf_ringbuf_output(ring, data, bytes, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/// Sends the batch, or counts it as lost. After a loss, a LOST record precedes the next record that is sent.
__noinline int flush(struct thread *thread) {
    struct settings *config = array_entry(&settings, 0);
    struct counters *all = array_entry(&counters, 0);
    if (!thread || !config || !all) return 0;
    if (!thread->ring) thread->ring = __sync_fetch_and_add(&all->next_ring, 1) % config->rings + 1;
    void *ring = array_entry(&rings, thread->ring - 1);
    __u64 bytes = thread->batch_bytes;
    struct lost *lost = &thread->tally.lost;
    if (!ring || !bytes || bytes > sizeof thread->batch) return 0;

    if (lost->since) {
        struct {
            struct header header;
            struct lost lost;
        } record = {header_of(thread->id, thread->batch[0], KIND_LOST, sizeof *lost), *lost};
        if (!ring_output(ring, &record, sizeof record, config->wake_at)) {
            *lost = (struct lost){};
            thread->tally.written_bytes += sizeof record;
        }
    }
    if (lost->since || ring_output(ring, thread->batch, bytes, config->wake_at)) {
        if (!lost->since) lost->since = thread->batch[0];
        lost->events += thread->tally.unwritten_events;
    } else {
        thread->tally.written_bytes += bytes;
    }
    thread->batch_bytes = thread->tally.unwritten_events = 0;
    thread->needs_room = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) >= config->wait_at;
    return 0;
}

/// In BPF, no record bypasses the batch.
#define send_call(thread, plan) 0
#define send_plain_leave(thread) 0
