// SPDX-License-Identifier: MIT OR GPL-2.0
// A thread's ring. It is mapped twice in a row, so records are written in place and never wrap.
#pragma once
#include <linux/futex.h>

#include "packing.h"

/// More than one batch can take, with a LOST record before it.
#define BATCH_ROOM (2 * BATCH_BYTES + RECORD_BYTES)
#define SECOND_NS 1000000000ull
#define PREFETCH_BYTES 256
#define NAP_NS 50000
/// A larger ring takes the rest of its memory only if it comes to use it.
#define CLAIMED_BYTES (2 << 20)

/// A page fault in the middle of the job's work costs as much as dozens of calls.
COLD void claim_pages(const struct thread *thread) {
    enum { POPULATE_WRITE = 23 };
    KEEP_ERRNO;
    __u64 bytes = thread->thread_buffer.ring_bytes < CLAIMED_BYTES ? thread->thread_buffer.ring_bytes : CLAIMED_BYTES;
    if (!madvise((void *)thread, THREAD_BUFFER_STATE_BYTES + bytes, POPULATE_WRITE) || errno != EINVAL) return;
    // Linux has that advice from 5.14 on. The recorder may be writing to the same words.
    for (__u64 at = 0; at < THREAD_BUFFER_STATE_BYTES + bytes; at += PAGE_BYTES)
        __sync_val_compare_and_swap((volatile __u64 *)((__u8 *)thread + at), 0, 0);
}

static inline __u8 *ring_head(const struct thread *thread) {
    return thread->ring + (thread->tally.written_bytes & (thread->thread_buffer.ring_bytes - 1));
}

static __always_inline void publish(struct thread *thread, const __u8 *head, const __u8 *end) {
    __atomic_store_n(&thread->tally.written_bytes, thread->tally.written_bytes + (end - head), __ATOMIC_RELEASE);
    // The drain has had that line since the last lap.
    __builtin_prefetch(end + PREFETCH_BYTES, 1);
}

/// Wakes the drain, and returns whether a batch fits.
COLD int find_room(struct thread *thread) {
    KEEP_ERRNO;
    for (__u64 head = thread->tally.written_bytes, waited = 0;;) {
        __u64 tail = __atomic_load_n(&thread->thread_buffer.tail, __ATOMIC_ACQUIRE);
        __u64 limit = tail + thread->thread_buffer.ring_bytes - BATCH_ROOM, next = head + thread->thread_buffer.ring_bytes / 4;
        if (*(volatile __u32 *)control_block->recorder_lock & FUTEX_OWNER_DIED) control_block->stopped = 1;
        if (control_block->stopped) return 0;
        if (head != tail && !__atomic_exchange_n(&control_block->bell, 1, __ATOMIC_SEQ_CST))
            syscall(SYS_futex, &control_block->bell, FUTEX_WAKE, 1);
        thread->checked_until = next < limit ? next : limit;
        if (head <= limit) return 1;
        if (waited > STALL_SECONDS * SECOND_NS) control_block->has_stalled = 1;
        if (control_block->has_stalled) return 0;
        __u64 before = anchor_clock(&thread->clock);
        // The C library's functions for this are points at which a thread can be cancelled.
        syscall(SYS_nanosleep, &(struct timespec){0, NAP_NS}, 0);
        __u64 nap = anchor_clock(&thread->clock) - before;
        // A job that is suspended has not been kept waiting by its recorder.
        if (nap < SECOND_NS / 4) waited += nap, thread->thread_buffer.waited += nap;
    }
}

/// Sends the batch, or counts it as lost. No record follows a gap without a LOST record before it.
static __attribute__((noinline)) void flush(struct thread *thread) {
    struct lost *lost = &thread->tally.lost;
    if (thread->tally.written_bytes < thread->checked_until || find_room(thread)) {
        __u8 *head = ring_head(thread), *end = head;
        if (lost->since) {
            struct {
                struct header header;
                struct lost lost;
            } record = {header_of(thread->id, thread->batch[0], KIND_LOST, sizeof *lost), *lost};
            end = pack_record(thread, end, &record.header);
            *lost = (struct lost){};
        }
        for (__u64 *word = thread->batch; word < thread->batch + thread->batch_bytes / 8;
             word += ((struct header *)word)->words)
            end = pack_record(thread, end, (void *)word);
        publish(thread, head, end);
    } else {
        if (!lost->since) lost->since = thread->batch[0];
        lost->events += thread->tally.unwritten_events;
    }
    thread->batch_bytes = thread->tally.unwritten_events = 0;
}

/// The two most common records go past the batch if they can. After a loss the head is not below `checked_until`.
static __always_inline int is_way_free(const struct thread *thread) {
    return !thread->batch_bytes && thread->tally.written_bytes < thread->checked_until;
}

static __always_inline int send_call(struct thread *thread, const struct plan *plan) {
    if (!is_way_free(thread)) return 0;
    __u8 *head = ring_head(thread);
    publish(thread, head, pack_call(thread, head, plan->arguments));
    return 1;
}

static __always_inline int send_plain_leave(struct thread *thread) {
    if (!is_way_free(thread)) return 0;
    __u8 *head = ring_head(thread);
    publish(thread, head, pack_header(thread, head, shape_of(KIND_LEAVE, 0, 0), thread->now));
    return 1;
}
