// SPDX-License-Identifier: MIT OR GPL-2.0
// A thread's records on their way to its ring: one ring operation serves about ten calls.
#pragma once
#include "metrics.h"

struct ring {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, PAGE_BYTES);
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, MAX_RINGS);
    __type(key, __u32);
    __array(values, struct ring);
} rings SEC(".maps");

static __always_inline struct header header_of(__u32 thread, __u64 time, enum kind kind, __u32 body_bytes) {
    return (struct header){time, thread, 0, kind, (sizeof(struct header) + body_bytes + 7) / 8};
}

/// Wakes the drain only when the ring passes a mark; otherwise the drain comes by on its own timer.
static __always_inline long push(void *ring, void *data, __u64 bytes, __u64 wake_at) {
    __u64 before = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
    // The window is wide enough that producers which race each other cannot all miss it.
    int wake = before >= wake_at && before < wake_at + 2 * BATCH_BYTES;
    return bpf_ringbuf_output(ring, data, bytes, wake ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/// Sends the batch, or counts it as lost. No record follows a gap without a LOST record before it.
__noinline int flush(struct thread *thread) {
    struct settings *config = entry(&settings, 0);
    struct counters *all = entry(&counters, 0);
    if (!thread || !config || !all) return 0;
    if (!thread->ring) thread->ring = __sync_fetch_and_add(&all->next_ring, 1) % config->rings + 1;
    void *ring = entry(&rings, thread->ring - 1);
    __u64 bytes = thread->batch_bytes;
    struct lost *lost = &thread->tally.lost;
    if (!ring || !bytes || bytes > sizeof thread->batch) return 0;

    if (lost->since) {
        struct {
            struct header header;
            struct lost lost;
        } record = {header_of(thread->id, thread->batch[0], KIND_LOST, sizeof *lost), *lost};
        if (!push(ring, &record, sizeof record, config->wake_at)) {
            *lost = (struct lost){};
            thread->tally.written_bytes += sizeof record;
        }
    }
    if (lost->since || push(ring, thread->batch, bytes, config->wake_at)) {
        if (!lost->since) lost->since = thread->batch[0];
        lost->events += thread->tally.unwritten_events;
    } else {
        thread->tally.written_bytes += bytes;
    }
    thread->batch_bytes = thread->tally.unwritten_events = 0;
    return 0;
}

/// Room for one record's body, of CHUNK_BYTES at most. It counts only once committed.
static __always_inline void *begin_record(struct thread *thread) {
    if (thread->batch_bytes >= BATCH_BYTES) flush(thread);
    return (void *)thread->batch + (thread->batch_bytes & (BATCH_BYTES - 8)) + sizeof(struct header);
}

static __always_inline struct header *commit_record(struct thread *thread, void *body, enum kind kind, __u32 bytes) {
    struct header *header = body - sizeof *header;
    *header = header_of(thread->id, thread->now, kind, bytes);
    thread->batch_bytes += header->words * 8;
    return header;
}

static __always_inline void commit_data(struct thread *thread, void *body, __u8 position, __u32 bytes) {
    commit_record(thread, body, KIND_DATA, bytes)->detail = position | (-bytes & 7) << 8;
}

static __always_inline void write_polls(struct thread *thread) {
    if (!thread->tally.polls.count) return;
    struct polls *polls = begin_record(thread);
    *polls = thread->tally.polls;
    commit_record(thread, polls, KIND_POLLS, sizeof *polls)->time = polls->first;
    thread->tally.unwritten_events += 2;
    thread->tally.polls.count = 0;
}

/// Those of the present, or those from when the open call was entered.
__noinline int write_metrics(struct thread *thread, int of_entry) {
    struct settings *config = entry(&settings, 0);
    if (!thread || !config) return 0;
    struct metrics *metrics = begin_record(thread);
    if (of_entry)
        *metrics = thread->call.metrics;
    else
        read_metrics(thread, metrics);
    commit_record(thread, metrics, KIND_METRICS, config->metrics_bytes);
    return 0;
}

static __always_inline void add_metrics(struct thread *thread, int of_entry) {
    struct settings *config = entry(&settings, 0);
    if (config && config->metrics_bytes) write_metrics(thread, of_entry);
}

static __always_inline void write_enter(struct thread *thread, const struct plan *plan) {
    write_polls(thread);
    add_metrics(thread, 1);
    struct call *call = begin_record(thread);
    *call = thread->call.origin;
    __builtin_memcpy(call + 1, thread->call.arguments, MAX_ARGUMENTS * 8);
    struct header *header = commit_record(thread, call, KIND_CALL, sizeof *call + plan->arguments * 8);
    header->time = thread->call.entered;
    header->detail = thread->call.id;
    thread->tally.unwritten_events++;
    thread->call.announced = 1;
}

static __always_inline void write_leave(struct thread *thread, __s32 result, enum outcome outcome) {
    add_metrics(thread, 0);
    struct leave *leave = begin_record(thread);
    *leave = (struct leave){result, outcome};
    commit_record(thread, leave, KIND_LEAVE, result || outcome ? sizeof *leave : 0);
    thread->tally.unwritten_events++;
}

__noinline int write_held_back(struct thread *thread) {
    if (!thread) return 0;
    struct plan *plan = entry(&plans, thread->call.id);
    if (plan && thread->call.sp && !thread->call.announced)
        write_enter(thread, plan);
    else
        write_polls(thread);
    return 0;
}

/// Writes what came earlier, ahead of a record that is no part of an MPI call.
static __always_inline void catch_up(struct thread *thread) {
    if (thread->call.sp || thread->tally.polls.count) write_held_back(thread);
}

static __always_inline void write_frame(struct thread *thread, enum step step, const struct frame *frame) {
    int is_event = step == STEP_ENTERED || step == STEP_RETURNED;
    catch_up(thread);
    add_metrics(thread, 0);
    struct frame *record = begin_record(thread);
    *record = *frame;
    commit_record(thread, record, KIND_FRAME, frame->goroutine ? 24 : frame->subject ? 16 : 8)->detail = step;
    thread->tally.unwritten_events += is_event;
}
