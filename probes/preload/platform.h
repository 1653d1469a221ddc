// SPDX-License-Identifier: MIT OR GPL-2.0
// What the in-process probes remember, and how they read the job's memory.
#pragma once
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "clock.h"
#include "thread_buffer.h"

#define __noinline static
#define COLD static __attribute__((cold, noinline))
#define ON_LEAVING(function) __attribute__((cleanup(function), unused))
#define opaque(value)
#define REPEATABLE(step)
#define repeat(rounds, step, context) for (__u32 round = 0, all = rounds; round < all && !step(round, context); round++)
/// Each call that may change them is seen.
#define CACHES_DERIVED_TYPES 1

/// It lies in memory that is shared with the recorder, so that it outlives a crash.
struct thread {
    union {
        struct thread_buffer thread_buffer;
        struct tally tally;
    };
    struct open_call call;
    const struct plan *plan;
    __u32 id, batch_bytes;
    __u8 *ring;
    /// The head may get this far before the recorder is looked at again.
    __u64 checked_until;
    __u64 now;
    struct clock clock;
    __u64 marks_seen, type_changes_seen;
    struct type_size type_sizes[CACHED_TYPES];
    /// Private memory for this many requests: their handles, and statuses in place of ignored ones.
    __u64 capacity;
    __u8 *handles, *statuses;
    /// Private memory for what a runtime wants to remember.
    void *cache;
    __u64 cache_bytes;
    __u64 scratch[1];
    __u64 packed_time;
    struct model {
        __u64 shape, words[MODEL_WORDS];
    } models[MODELS];
    /// Records that are still to be packed.
    __u64 batch[(BATCH_BYTES + RECORD_BYTES) / 8];
};

_Static_assert(sizeof(struct thread) <= THREAD_BUFFER_CALLERS_AT, "the ring would overlap the thread's state");

static struct table *table;
static struct control_block *control_block;
/// Absent without eBPF.
static const volatile struct hits *marks;

#define WITH_LIBRARY(thread, otherwise) __attribute__((unused)) struct library *library = &table->library
#define WITH_PLAN(thread, otherwise) \
    WITH_LIBRARY(thread, otherwise); \
    const struct plan *plan = thread->plan

/// Memory that MPI itself has to read or write is there. All else is read warily, which takes a system call.
static __thread int is_wary;

static inline int set_wary(int now) {
    int before = is_wary;
    is_wary = now;
    return before;
}

static inline void restore_wary(const int *before) { is_wary = *before; }

#define WARILY ON_LEAVING(restore_wary) const int was_wary = set_wary(1)

static inline void restore_errno(const int *before) { errno = *before; }

/// The job must find it as MPI left it.
#define KEEP_ERRNO ON_LEAVING(restore_errno) const int kept_errno = errno

/// The kernel reads a new signal mask before it finds fault with the rest of the request.
COLD int is_readable(__u64 from, __u64 bytes) {
    KEEP_ERRNO;
    for (__u64 page = from & -(__u64)PAGE_BYTES; page < from + bytes; page += PAGE_BYTES)
        if (syscall(SYS_rt_sigprocmask, -1, page, 0, 8) && errno != EINVAL) return 0;
    return from + bytes >= from;
}

/// Gives zeros, and returns 1, if it is unreadable. A sanitizer would watch the C library's `memcpy`.
static __always_inline long read_user(void *to, __u32 bytes, __u64 from) {
    if (__builtin_expect(from < PAGE_BYTES || (is_wary && !is_readable(from, bytes)), 0)) {
        __builtin_memset(to, 0, bytes);
        return 1;
    }
    __u32 at = 0;
    for (; at + 4 <= bytes; at += 4) __builtin_memcpy(to + at, (const char *)from + at, 4);
    for (; at < bytes; at++) ((char *)to)[at] = ((const char *)from)[at];
    return 0;
}
