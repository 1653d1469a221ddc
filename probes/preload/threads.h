// SPDX-License-Identifier: MIT OR GPL-2.0
// Gives a thread its thread buffer when it first has something to record, and closes that when it ends.
#pragma once
#include "handles.h"
#include "recorder.h"
#include "rings.h"

#define CLOCK_SAMPLES 64

/// Tells a process from those that it was forked from. The kernel clears it in each child, however that was made.
static volatile __u64 *generation;
static __u64 generations;
static pthread_key_t thread_key;

/// `thread` is null while it is being set up, and if that has failed.
static __thread struct {
    struct thread *thread;
    __u64 generation;
} own = {.generation = -1};

static __always_inline int has_asked(void) { return own.generation == *generation; }

static void unmap_thread_buffer(struct thread *thread) { munmap(thread, THREAD_BUFFER_STATE_BYTES + 2 * thread->thread_buffer.ring_bytes); }

static void close_thread_buffer(void *value) {
    struct thread *thread = value;
    if (!has_asked() || own.thread != thread) return;
    own.generation = -1;
    munmap(thread->handles, thread->capacity * REQUEST_BYTES);
    if (thread->cache) munmap(thread->cache, thread->cache_bytes);
    __atomic_store_n(&thread->thread_buffer.closed, read_clock(&thread->clock), __ATOMIC_RELEASE);
    unmap_thread_buffer(thread);
}

/// With eBPF the recorder sees the exit itself, and a seccomp filter that the job has by now may forbid a socket.
static void report_exit(int status, void *unused) {
    if (*generation && !marks) ask(PURPOSE_EXIT, status);
}

static int prepare_threads(void) {
    if (generation) return 1;
    __u64 *page = map(-1, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (!page || madvise(page, PAGE_BYTES, MADV_WIPEONFORK) || pthread_key_create(&thread_key, close_thread_buffer)) return 0;
    generation = page;
    on_exit(report_exit, 0);
    return 1;
}

static struct thread *map_thread_buffer(int thread_buffer) {
    __u64 ring_bytes = length_of(thread_buffer) - THREAD_BUFFER_STATE_BYTES, all = THREAD_BUFFER_STATE_BYTES + 2 * ring_bytes;
    __u8 *memory = map(thread_buffer, all, PROT_READ | PROT_WRITE, MAP_SHARED);
    if (!memory) return 0;
    struct thread *thread = (void *)memory;
    thread->ring = memory + THREAD_BUFFER_STATE_BYTES;
    __u8 *again = thread->ring + ring_bytes;
    if (mmap(again, ring_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, thread_buffer, THREAD_BUFFER_STATE_BYTES) == again &&
        !madvise(memory, all, MADV_DONTFORK) && reserve_requests(thread, 0))
        return thread;
    unmap_thread_buffer(thread);
    return 0;
}

COLD struct thread *open_thread_buffer(void) {
    KEEP_ERRNO;
    __sync_val_compare_and_swap(generation, 0, __sync_add_and_fetch(&generations, 1));
    own.thread = 0;
    fence();
    own.generation = *generation;
    ANSWER answer = ask(PURPOSE_THREAD_BUFFER, 0);
    if (!answer.count) return 0;
    struct thread *thread = map_thread_buffer(answer.descriptors[0]);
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
    return own.thread = thread;
}

static __always_inline void begin_change(struct thread *thread) {
    thread->thread_buffer.version++;
    fence();
}

static __always_inline void end_change(struct thread *thread) {
    if (thread->batch_bytes) flush(thread);
    __atomic_store_n(&thread->thread_buffer.version, thread->thread_buffer.version + 1, __ATOMIC_RELEASE);
}

/// Null if nothing is recorded. The version is odd in a signal handler that has interrupted this library.
static __always_inline struct thread *own_thread(void) {
    if (*(volatile __u32 *)&control_block->stopped) return 0;
    struct thread *thread = has_asked() ? own.thread : open_thread_buffer();
    return thread && !(thread->thread_buffer.version & 1) ? thread : 0;
}
