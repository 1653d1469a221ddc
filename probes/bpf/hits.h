// SPDX-License-Identifier: MIT OR GPL-2.0
// Counts the hits of uprobes on functions and runtimes, and tells the recorder of a process in which they are hot.
#pragma once
#include "stops.h"
#include "switches.h"

/// A process is hot if it has this many hits within HOT_NANOSECONDS. The number is prime, so that successive notices
/// come from different places in a loop.
#define HOT_HITS 509
#define HOT_NANOSECONDS 500000000

/// Whether some of the process's probes have moved into it.
static __always_inline int has_patches(const struct thread *thread) {
    struct hits *shared = process_marks(thread);
    return shared && shared->has_patches;
}

static __always_inline void note_fibers(const struct thread *thread) {
    struct hits *shared = process_marks(thread);
    if (shared) shared->has_fibers = 1;
}

/// The notice is sent by `report_hot`, when the hit has been handled.
static __always_inline void count_hit(struct thread *thread, __u64 address) {
    struct settings *config = array_entry(&settings, 0);
    thread->tally.traps++;
    // Only the preloaded library has a use for the counts. With metrics it may be there although no probe moves.
    if (!config || !(config->moves_probes || config->metrics_bytes)) return;
    struct hits *own = array_entry(&marks, thread->mark), *shared = process_marks(thread);
    if (own) own->count++;
    if (!shared) return;
    if (!shared->recent_count) shared->recent_since = thread->now;
    if (++shared->recent_count < HOT_HITS) return;
    if (thread->now - shared->recent_since < HOT_NANOSECONDS) thread->hot_address = address;
    shared->recent_count = 0;
}
