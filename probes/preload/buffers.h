// SPDX-License-Identifier: MIT OR GPL-2.0
// Gets thread buffers from the recorder, and passes those of threads that have ended on to later threads.
#pragma once
#include "events.h"
#include "handles.h"
#include "recorder.h"

#define CLOCK_SAMPLES 64
/// A hook takes about this many times as long as reading the cycle counter.
#define CLOCK_READINGS_PER_EVENT 2

static inline struct buffer_use *nth_use(struct thread *thread, __u64 nth) {
    return (struct buffer_use *)((void *)thread + THREAD_BUFFER_USES_AT) + nth % THREAD_BUFFER_USES;
}

static inline __u64 total_cost(const struct thread *thread) {
    return thread->tally.traps * thread->thread_buffer.event_cost + thread->thread_buffer.waited;
}

/// Takes the sequence lock, unless a fiber that a signal has suspended holds it. The fence keeps the odd version ahead
/// of the changes that follow.
static __always_inline int try_begin_update(struct thread *thread) {
    thread->updater = (__u64)__builtin_frame_address(0);
    int was_taken = test_and_set_low_bit(&thread->thread_buffer.version);
    release_fence();
    return !was_taken;
}

/// For code that runs with signals blocked.
static __always_inline void begin_update(struct thread *thread) { try_begin_update(thread); }

static __always_inline void end_update(struct thread *thread) {
    if (thread->batch_bytes) flush(thread);
    store_release(&thread->thread_buffer.version, thread->thread_buffer.version + 1);
}

/// A signal handler has interrupted an update.
static __always_inline int is_being_updated(const struct thread *thread) { return thread->thread_buffer.version & 1; }

/// Ends an update that a signal handler has interrupted, and never returned to. Its event is dropped, like the code
/// that would have followed it.
COLD void abandon_update(struct thread *thread) {
    thread->batch_bytes = thread->tally.unwritten_events = 0;
    forget_models(thread);
    // This marker makes the reader forget its models too. A batch always leaves room for it.
    __u8 *head = ring_head(thread);
    if (thread->tally.written_bytes + 8 <= load_acquire(&thread->thread_buffer.tail) + thread->thread_buffer.ring_bytes)
        publish(thread, head, put(head, 0));
    end_update(thread);
}

static void unmap_thread_buffer(struct thread *thread) {
    unmap(thread, THREAD_BUFFER_STATE_BYTES + 2 * thread->thread_buffer.ring_bytes);
}

static struct thread *map_thread_buffer(int descriptor) {
    __u64 ring_bytes = length_of(descriptor) - THREAD_BUFFER_STATE_BYTES,
          all = THREAD_BUFFER_STATE_BYTES + 2 * ring_bytes;
    __u8 *memory = map(descriptor, all, PROT_READ | PROT_WRITE, MAP_SHARED);
    if (!memory) return 0;
    struct thread *thread = (void *)memory;
    thread->ring = memory + THREAD_BUFFER_STATE_BYTES;
    if (map_at(thread->ring + ring_bytes, descriptor, THREAD_BUFFER_STATE_BYTES, ring_bytes, PROT_READ | PROT_WRITE,
               MAP_SHARED | MAP_FIXED) &&
        !system_call(SYS_madvise, memory, all, MADV_DONTFORK) && reserve_requests(thread, 0))
        return thread;
    unmap_thread_buffer(thread);
    return 0;
}

/// Returns null if there is none to be had. The recorder has begun the buffer's first use.
static struct thread *request_buffer(int has_had_one) {
    struct instant asked, answered;
    read_both(&asked);
    REPLY reply = ask_recorder(PURPOSE_THREAD_BUFFER, has_had_one);
    if (!reply.count) return 0;
    struct thread *thread = map_thread_buffer(reply.descriptors[0]);
    if (!thread) {
        report_fault(errno);
        return 0;
    }
    thread->generation = load_relaxed(&process->generation), thread->lacks_world = is_attached;
    thread->clock.has_steady_ticks = control_block->has_steady_ticks;
    __u64 start = anchor_clock(&thread->clock);
    for (int sample = 0; sample < CLOCK_SAMPLES; sample++) read_ticks();
    read_both(&answered);
    thread->thread_buffer.event_cost = (answered.ns - start) * CLOCK_READINGS_PER_EVENT / CLOCK_SAMPLES;
    thread->thread_buffer.earlier_cost = asked.ns - answered.ns;
    return thread;
}

/// Returns null if the process has none.
static struct thread *take_spare_buffer(void) {
    struct thread *thread = 0;
    for (int nth = 0; nth < SPARE_BUFFERS && !thread; nth++)
        if (load_relaxed(&process->spare_buffers[nth])) thread = exchange_seq_cst(&process->spare_buffers[nth], 0);
    // A buffer of an earlier attach has no reader.
    if (!thread || thread->generation != load_relaxed(&process->generation)) return 0;
    struct thread_buffer *shared = &thread->thread_buffer;
    __u32 tid = system_call(SYS_gettid);
    begin_update(thread);
    forget_models(thread);
    shared->mark = tid % MARKS, shared->earlier_cost = total_cost(thread);
    *nth_use(thread, shared->use_count) =
        (struct buffer_use){thread->tally.written_bytes, anchor_clock(&thread->clock), .tid = tid};
    store_release(&shared->use_count, shared->use_count + 1);
    end_update(thread);
    return thread;
}

static int keep_as_spare(struct thread *thread) {
    const struct thread_buffer *shared = &thread->thread_buffer;
    __u64 unfinished = shared->use_count - load_acquire(&shared->finished_uses);
    if (unfinished >= THREAD_BUFFER_USES / 2) wake_drain();
    // The recorder can translate the id of a thread in another PID namespace only while that thread waits.
    if (unfinished >= THREAD_BUFFER_USES || thread->tally.lost.since || thread->call.sp || is_being_updated(thread) ||
        shared->pid != system_call(SYS_getpid))
        return 0;
    for (int nth = 0; nth < SPARE_BUFFERS; nth++)
        if (compare_and_swap(&process->spare_buffers[nth], 0, thread)) return 1;
    return 0;
}

/// Ends the calling thread's use of a buffer.
static void release_buffer(struct thread *thread) {
    if (thread->cache) unmap(thread->cache, thread->cache_bytes);
    thread->cache = 0;
    if (!is_being_updated(thread) && !thread->call.sp) {
        begin_update(thread);
        write_polls(thread);
        end_update(thread);
    }
    struct buffer_use *use = nth_use(thread, thread->thread_buffer.use_count - 1);
    use->cost = (total_cost(thread) - thread->thread_buffer.earlier_cost) >> 10;
    store_release(&use->ended, read_clock(&thread->clock));
    if (keep_as_spare(thread)) return;
    unmap(thread->handles, thread->capacity * REQUEST_BYTES);
    store_release(&thread->thread_buffer.is_closed, 1);
    unmap_thread_buffer(thread);
}
