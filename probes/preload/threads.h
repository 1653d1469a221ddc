// SPDX-License-Identifier: MIT OR GPL-2.0
// Opens a thread's buffer when the thread first has something to record, and closes it when the thread ends.
#pragma once
#include "handles.h"
#include "recorder.h"
#include "rings.h"
#include "timer.h"

#define CLOCK_SAMPLES 64

/// Distinguishes a process from those that it was forked from. The kernel zeroes this page in every child, however the
/// child was created.
static __u64 *generation;
static __u64 generations;
static pthread_key_t thread_key;

/// `thread` is null while the buffer is being opened, and if opening it has failed.
static __thread struct {
    struct thread *thread;
    __u64 generation;
} tls = {.generation = -1};

static __always_inline int has_requested_buffer(void) { return tls.generation == load_relaxed(generation); }

static void unmap_thread_buffer(struct thread *thread) {
    munmap(thread, THREAD_BUFFER_STATE_BYTES + 2 * thread->thread_buffer.ring_bytes);
}

static void close_thread_buffer(void *value) {
    struct thread *thread = value;
    if (!has_requested_buffer() || tls.thread != thread) return;
    tls.generation = -1;
    stop_timer();
    munmap(thread->handles, thread->capacity * REQUEST_BYTES);
    if (thread->cache) munmap(thread->cache, thread->cache_bytes);
    store_release(&thread->thread_buffer.closed, read_clock(&thread->clock));
    unmap_thread_buffer(thread);
}

/// With eBPF the recorder sees the exit itself. No report is sent then, since the job may have a seccomp filter by now
/// that forbids sockets.
static void report_exit(int status, void *unused) {
    if (load_relaxed(generation) && !marks) ask_recorder(PURPOSE_EXIT, status);
}

static int prepare_threads(void) {
    if (generation) return 1;
    __u64 *page = map(-1, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (!page || madvise(page, PAGE_BYTES, MADV_WIPEONFORK) || pthread_key_create(&thread_key, close_thread_buffer))
        return 0;
    generation = page;
    on_exit(report_exit, 0);
    return 1;
}

static struct thread *map_thread_buffer(int descriptor) {
    __u64 ring_bytes = length_of(descriptor) - THREAD_BUFFER_STATE_BYTES,
          all = THREAD_BUFFER_STATE_BYTES + 2 * ring_bytes;
    __u8 *memory = map(descriptor, all, PROT_READ | PROT_WRITE, MAP_SHARED);
    if (!memory) return 0;
    struct thread *thread = (void *)memory;
    thread->ring = memory + THREAD_BUFFER_STATE_BYTES;
    __u8 *again = thread->ring + ring_bytes;
    if (mmap(again, ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, descriptor,
             THREAD_BUFFER_STATE_BYTES) == again &&
        !madvise(memory, all, MADV_DONTFORK) && reserve_requests(thread, 0))
        return thread;
    unmap_thread_buffer(thread);
    return 0;
}

COLD struct thread *open_thread_buffer(void) {
    KEEP_ERRNO;
    compare_and_swap(generation, 0, fetch_add_relaxed(&generations, 1) + 1);
    tls.thread = 0;
    // A signal handler that sees the new generation must not find the parent's buffer.
    signal_fence();
    tls.generation = load_relaxed(generation);
    REPLY reply = ask_recorder(PURPOSE_THREAD_BUFFER, 0);
    if (!reply.count) return 0;
    struct thread *thread = map_thread_buffer(reply.descriptors[0]);
    if (!thread) {
        report_fault(errno);
        return 0;
    }
    thread->id = thread->thread_buffer.id;
    thread->clock.has_steady_ticks = control_block->has_steady_ticks;
    __u64 start = anchor_clock(&thread->clock);
    for (int sample = 0; sample < CLOCK_SAMPLES; sample++) read_ticks();
    thread->thread_buffer.clock_cost = (anchor_clock(&thread->clock) - start) / CLOCK_SAMPLES;
    pthread_setspecific(thread_key, thread);
    start_timer();
    return tls.thread = thread;
}

/// Takes the sequence lock. The fence keeps the odd version ahead of the changes that follow.
static __always_inline void begin_update(struct thread *thread) {
    store_relaxed(&thread->thread_buffer.version, load_relaxed(&thread->thread_buffer.version) + 1);
    release_fence();
}

static __always_inline void end_update(struct thread *thread) {
    if (thread->batch_bytes) flush(thread);
    store_release(&thread->thread_buffer.version, thread->thread_buffer.version + 1);
}

/// Returns null if nothing is to be recorded. An odd version means that a signal handler has interrupted this library.
static __always_inline struct thread *current_thread(void) {
    if (load_relaxed(&control_block->stopped)) return 0;
    struct thread *thread = has_requested_buffer() ? tls.thread : open_thread_buffer();
    return thread && !(thread->thread_buffer.version & 1) ? thread : 0;
}
