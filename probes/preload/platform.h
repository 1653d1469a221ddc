// SPDX-License-Identifier: MIT OR GPL-2.0
// The state that the preloaded library keeps for each thread, how it reads the job's memory, and what `common/` needs
// from it.
#pragma once
#include ARCH_HEADER

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "arch/ordering.h"
#include "clock.h"
#include "io_records.h"
#include "saved_call.h"
#include "thread_buffer.h"

#define __noinline static
#define COLD static __attribute__((cold, noinline))
#define ON_SCOPE_EXIT(function) __attribute__((cleanup(function), unused))
// The BPF verifier needs these; here they are plain C.
#define hide_value(value)
#define LOOP_BODY(step)
#define repeat(rounds, step, context) for (__u32 round = 0, all = rounds; round < all && !step(round, context); round++)
/// A wrapper's cost is too small to matter.
#define probe_ns() 0
/// Sizes of derived datatypes can be cached, because the library intercepts every call that may change them.
#define CACHES_DERIVED_TYPES 1

/// A thread's state. It lies at the start of the thread buffer, which is shared with the recorder and so survives a
/// crash.
struct thread {
    union {
        struct thread_buffer thread_buffer;
        struct tally tally;
    };
    struct open_call call;
    const struct plan *plan;
    __u32 id, batch_bytes;
    /// The process's generation when the recorder made this buffer.
    __u64 generation;
    /// MPI was initialised before the recording began, and this thread has not described it yet.
    __u8 lacks_world, has_checked_layouts;
    __u8 *ring;
    /// The ring's head may advance this far before the thread reads the recorder's tail again.
    __u64 checked_until;
    __u64 now;
    /// A stack address in the function that is updating this state.
    __u64 updater;
    struct clock clock;
    __u64 marks_seen, uprobe_hits_seen, type_changes_seen;
    struct type_size type_sizes[CACHED_TYPES];
    struct known_file known_files[KNOWN_FILES];
    /// For each of those: its descriptor, and above that how often the descriptor had been closed.
    __u64 known_versions[KNOWN_FILES];
    /// Private memory for `capacity` requests: their handles, and statuses to use in place of ignored ones.
    __u64 capacity;
    __u8 *handles, *statuses;
    /// Private memory for a runtime's cache.
    void *cache;
    __u64 cache_bytes;
    __u64 scratch[1];
    __u64 packed_time;
    struct model {
        __u64 shape, words[MODEL_WORDS];
    } models[MODELS];
    /// Records that have not been packed yet.
    __u64 batch[(BATCH_BYTES + RECORD_BYTES) / 8];
};

_Static_assert(sizeof(struct thread) <= THREAD_BUFFER_USES_AT, "the thread's state is too large");

static struct table *table;
static struct control_block *control_block;
/// Null without eBPF.
static struct hits *marks;
/// The library was loaded into a running process, so none of its functions has replaced another of the same name.
static int is_attached;

#define WITH_LIBRARY(thread, otherwise) __attribute__((unused)) struct library *library = &table->library
#define WITH_PLAN(thread, otherwise) \
    WITH_LIBRARY(thread, otherwise); \
    const struct plan *plan = thread->plan

/// Memory that MPI itself has to access is known to be mapped, and is read directly. While this is set, reads are
/// checked first, which takes a system call.
static __thread int checks_reads;

static inline int set_checked_reads(int now) {
    int before = checks_reads;
    checks_reads = now;
    return before;
}

static inline void restore_checked_reads(const int *before) { checks_reads = *before; }

/// Checks all reads until the end of the enclosing block.
#define WITH_CHECKED_READS ON_SCOPE_EXIT(restore_checked_reads) const int checked_before = set_checked_reads(1)

static inline void restore_errno(const int *before) { errno = *before; }

/// Restores `errno` at the end of the enclosing block, so that the job finds it as MPI left it.
#define KEEP_ERRNO ON_SCOPE_EXIT(restore_errno) const int kept_errno = errno

/// Probes each page with `rt_sigprocmask`: the kernel reads the new mask before it rejects the invalid first argument.
COLD int is_readable(__u64 from, __u64 bytes) {
    for (__u64 page = from & -(__u64)PAGE_BYTES; page < from + bytes; page += PAGE_BYTES)
        if (system_call(SYS_rt_sigprocmask, -1, page, 0, 8) != -EINVAL) return 0;
    return from + bytes >= from;
}

/// If the memory is unreadable, fills in zeros and returns 1.
static __always_inline long read_user(void *to, __u32 bytes, __u64 from) {
    if (__builtin_expect(from < PAGE_BYTES || (checks_reads && !is_readable(from, bytes)), 0)) {
        __builtin_memset(to, 0, bytes);
        return 1;
    }
    __u32 at = 0;
    for (; at + 4 <= bytes; at += 4) __builtin_memcpy(to + at, (const char *)from + at, 4);
    for (; at < bytes; at++) ((char *)to)[at] = ((const char *)from)[at];
    return 0;
}
