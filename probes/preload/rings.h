// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes to a thread's ring. The ring is mapped twice in a row, so records are written in place and never wrap.
#pragma once
#include <linux/futex.h>

#include "packing.h"

/// More room than one packed batch can need, with a LOST record before it.
#define BATCH_ROOM (2 * BATCH_BYTES + RECORD_BYTES)
#define SECOND_NS 1000000000ull
#define PREFETCH_BYTES 256
#define SLEEP_NS 50000
/// Only this much of a ring is faulted in at the start. A larger ring gets the rest of its memory as it is used.
#define PREFAULT_BYTES (2 << 20)

/// Faults the thread buffer in. One page fault in the middle of the job's work costs as much as dozens of recorded
/// calls.
COLD void prefault_pages(const struct thread *thread) {
    enum { POPULATE_WRITE = 23 };
    KEEP_ERRNO;
    __u64 bytes = thread->thread_buffer.ring_bytes < PREFAULT_BYTES ? thread->thread_buffer.ring_bytes : PREFAULT_BYTES;
    if (!madvise((void *)thread, THREAD_BUFFER_STATE_BYTES + bytes, POPULATE_WRITE) || errno != EINVAL) return;
    // MADV_POPULATE_WRITE needs Linux 5.14. Touch each page instead, atomically, since the recorder may write to the
    // same words.
    for (__u64 at = 0; at < THREAD_BUFFER_STATE_BYTES + bytes; at += PAGE_BYTES)
        compare_and_swap((volatile __u64 *)((__u8 *)thread + at), 0, 0);
}

static inline __u8 *ring_head(const struct thread *thread) {
    return thread->ring + (thread->tally.written_bytes & (thread->thread_buffer.ring_bytes - 1));
}

/// Makes the records from `head` to `end` visible to the recorder, which loads the head with acquire ordering.
static __always_inline void publish(struct thread *thread, const __u8 *head, const __u8 *end) {
    store_release(&thread->tally.written_bytes, thread->tally.written_bytes + (end - head));
    // The recorder read that cache line on the previous lap, so fetch it back early.
    __builtin_prefetch(end + PREFETCH_BYTES, 1);
}

/// A drain that clears the futex after this exchange also sees what the thread has published before.
static inline void wake_drain(void) {
    if (!exchange_seq_cst(&control_block->wake_futex, 1))
        system_call(SYS_futex, &control_block->wake_futex, FUTEX_WAKE, 1);
}

/// Wakes the recorder's drain, and waits until a batch fits. Returns 0 if none will, since the recorder has stopped, died
/// or stalled.
COLD int find_room(struct thread *thread) {
    for (__u64 head = thread->tally.written_bytes, waited = 0;;) {
        // The recorder has finished reading everything below the tail before the thread overwrites it.
        __u64 tail = load_acquire(&thread->thread_buffer.tail);
        __u64 limit = tail + thread->thread_buffer.ring_bytes - BATCH_ROOM,
              next = head + thread->thread_buffer.ring_bytes / 4;
        if (load_relaxed((__u32 *)control_block->recorder_lock) & FUTEX_OWNER_DIED)
            store_relaxed(&control_block->stopped, 1);
        // An event that was under way at the stop is not lost if it fits.
        if (load_relaxed(&control_block->stopped)) return head <= limit;
        if (head != tail) wake_drain();
        thread->checked_until = next < limit ? next : limit;
        if (head <= limit) return 1;
        if (waited > STALL_SECONDS * SECOND_NS) store_relaxed(&control_block->has_stalled, 1);
        if (load_relaxed(&control_block->has_stalled)) return 0;
        __u64 before = anchor_clock(&thread->clock);
        struct timespec pause = {0, SLEEP_NS};
        system_call(SYS_nanosleep, &pause);
        __u64 slept = anchor_clock(&thread->clock) - before;
        // A much longer sleep means that the job was suspended, which is not the recorder's fault.
        if (slept >= SECOND_NS / 4) continue;
        waited += slept;
        store_relaxed(&thread->thread_buffer.waited, thread->thread_buffer.waited + slept);
    }
}

/// Sends the batch, or counts it as lost. After a loss, a LOST record precedes the next record that is sent.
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

/// The two most common records bypass the batch if it is empty. They never do so after a loss, because the head is then
/// not below `checked_until`.
static __always_inline int can_bypass_batch(const struct thread *thread) {
    return !thread->batch_bytes && thread->tally.written_bytes < thread->checked_until;
}

static __always_inline int send_call(struct thread *thread, const struct plan *plan) {
    if (!can_bypass_batch(thread)) return 0;
    __u8 *head = ring_head(thread);
    publish(thread, head, pack_call(thread, head, plan->arguments));
    return 1;
}

static __always_inline int send_plain_leave(struct thread *thread) {
    if (!can_bypass_batch(thread)) return 0;
    __u8 *head = ring_head(thread);
    publish(thread, head, pack_header(thread, head, shape_of(KIND_LEAVE, 0, 0), thread->now));
    return 1;
}

/// Makes the next record independent of all earlier ones.
static inline void forget_models(struct thread *thread) {
    thread->packed_time = 0;
    for (int nth = 0; nth < MODELS; nth++) thread->models[nth].shape = 0;
}

/// Sends a FRAME record with the first `words` words of a `frame`.
static __always_inline void send_frame(struct thread *thread, enum step step, __u64 place, __u64 subject, __u32 words) {
    if (thread->batch_bytes) flush(thread);
    if (!can_bypass_batch(thread)) {
        struct header *header = (void *)thread->batch;
        *header = header_of(thread->id, thread->now, KIND_FRAME, 8 * words);
        header->detail = step;
        *(struct frame *)(header + 1) = (struct frame){place, subject};
        thread->batch_bytes = header->words * 8;
        thread->tally.unwritten_events += step == STEP_ENTERED || step == STEP_RETURNED;
        return flush(thread);
    }
    __u8 *head = ring_head(thread);
    __u32 shape = shape_of(KIND_FRAME, step, words);
    __u8 *body = pack_header(thread, head, shape, thread->now);
    publish(thread, head, pack_group(body, (__u64[]){place, subject}, model_for(thread, shape), words));
}
