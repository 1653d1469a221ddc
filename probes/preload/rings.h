// SPDX-License-Identifier: MIT OR GPL-2.0
// A thread's ring. It is mapped twice in a row, so records are written in place and never wrap.
#pragma once
#include <linux/futex.h>

#include "platform.h"

/// What one batch may take, with a LOST record before it.
#define BATCH_ROOM (BATCH_BYTES + RECORD_BYTES + sizeof(struct header) + sizeof(struct lost))
/// A thread whose ring is full waits for the recorder, unless that has taken nothing for this long.
#define PATIENCE_NS 1000000000
#define NAP_NS 50000

static inline __u8 *ring_head(const struct thread *thread) {
    return thread->ring + (thread->tally.written_bytes & (thread->feed.ring_bytes - 1));
}

static inline void publish(struct thread *thread, __u64 bytes) {
    __atomic_store_n(&thread->tally.written_bytes, thread->tally.written_bytes + bytes, __ATOMIC_RELEASE);
}

/// Wakes the drain, and returns whether a batch fits.
COLD int find_room(struct thread *thread) {
    KEEP_ERRNO;
    for (__u64 head = thread->tally.written_bytes, waited = 0;;) {
        __u64 tail = __atomic_load_n(&thread->feed.tail, __ATOMIC_ACQUIRE);
        __u64 limit = tail + thread->feed.ring_bytes - BATCH_ROOM, next = head + thread->feed.ring_bytes / 4;
        if (thread->stalled_at == tail + 1 || board->stopped) return 0;
        if (head != tail && !__atomic_exchange_n(&board->bell, 1, __ATOMIC_SEQ_CST))
            syscall(SYS_futex, &board->bell, FUTEX_WAKE, 1);
        thread->checked_until = next < limit ? next : limit;
        if (head <= limit) return 1;
        if (waited > PATIENCE_NS) thread->stalled_at = tail + 1;
        __u64 before = anchor_clock(&thread->clock);
        // The C library's functions for this are points at which a thread can be cancelled.
        syscall(SYS_nanosleep, &(struct timespec){0, NAP_NS}, 0);
        __u64 nap = anchor_clock(&thread->clock) - before;
        // A job that is suspended has not been kept waiting by its recorder.
        if (nap < PATIENCE_NS / 4) waited += nap, thread->feed.waited += nap;
    }
}

/// No record follows a gap without a LOST record before it.
COLD void flush_spare(struct thread *thread) {
    struct lost *lost = &thread->tally.lost;
    if (!find_room(thread)) {
        if (!lost->since) lost->since = thread->spare[0];
        lost->events += thread->tally.unwritten_events;
        return;
    }
    if (lost->since) {
        struct header *header = (void *)ring_head(thread);
        *header = header_of(thread->id, thread->spare[0], KIND_LOST, sizeof *lost);
        *(struct lost *)(header + 1) = *lost;
        *lost = (struct lost){};
        publish(thread, header->words * 8);
    }
    memcpy(ring_head(thread), thread->spare, thread->batch_bytes);
    publish(thread, thread->batch_bytes);
}

static __always_inline void flush(struct thread *thread) {
    if (!thread->batch_bytes) return;
    if (thread->batch == (void *)thread->spare)
        flush_spare(thread);
    else
        publish(thread, thread->batch_bytes);
    thread->batch_bytes = thread->tally.unwritten_events = 0;
    int has_room =
        !thread->tally.lost.since && (thread->tally.written_bytes < thread->checked_until || find_room(thread));
    thread->batch = has_room ? ring_head(thread) : (void *)thread->spare;
}
