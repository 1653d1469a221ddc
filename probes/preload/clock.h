// SPDX-License-Identifier: MIT OR GPL-2.0
// The monotonic clock, at the price of reading the cycle counter. Each thread carries a reading of both forward for a
// tenth of a millisecond, in which the two cannot drift apart by more than a few nanoseconds.
#pragma once
#include <linux/types.h>
#include <time.h>

#include "x86_64.h"

#define WINDOW_TICKS (1 << 18)
/// Nobody knows where in a reading the clock was read. One that took this much longer than the quickest is not carried
/// forward, since a message between two cores may take less time than it is off by.
#define MAX_DELAY_TICKS 64
/// The rate is measured over a span between these.
#define MIN_SPAN_NS 1000000
#define MAX_SPAN_NS 100000000

struct instant {
    __u64 ticks, ns;
};

struct clock {
    struct instant anchor, start;
    /// 0 while the anchor is of no use.
    __u64 window;
    /// Nanoseconds a tick, times 2^32.
    __u64 rate;
    /// The ticks that a reading takes at best. It creeps up, in case the processor has slowed down.
    __u64 quickest;
    __u64 latest;
    int has_steady_ticks;
};

/// Returns the ticks that it took.
static inline __u64 read_both(struct instant *now) {
    struct timespec time;
    __u64 before = read_ticks();
    clock_gettime(CLOCK_MONOTONIC, &time);
    __u64 taken = read_ticks() - before;
    *now = (struct instant){before + taken / 2, time.tv_sec * 1000000000ull + time.tv_nsec};
    return taken;
}

static __attribute__((noinline)) __u64 anchor_clock(struct clock *clock) {
    struct instant now;
    __u64 taken = read_both(&now), limit = clock->quickest + MAX_DELAY_TICKS;
    clock->window = 0;
    if (!clock->has_steady_ticks) return now.ns;
    // The first reading has filled the caches.
    if (taken > limit) taken = read_both(&now);
    clock->quickest = taken <= clock->quickest ? taken : clock->quickest + 1;
    if (taken > limit) return now.ns;
    clock->anchor = now;
    __u64 span = now.ns - clock->start.ns;
    // The counter may have started anew while the machine slept.
    int has_span = clock->start.ns && span >= MIN_SPAN_NS && span < 10 * MAX_SPAN_NS && now.ticks > clock->start.ticks;
    if (has_span) clock->rate = (span << 32) / (now.ticks - clock->start.ticks);
    if (span >= MAX_SPAN_NS) clock->start = now;
    if (clock->rate) clock->window = WINDOW_TICKS;
    return now.ns;
}

static inline __u64 read_clock(struct clock *clock) {
    __u64 ticks = read_ticks() - clock->anchor.ticks;
    __u64 now = ticks < clock->window ? clock->anchor.ns + (ticks * clock->rate >> 32) : anchor_clock(clock);
    return clock->latest = now > clock->latest ? now : clock->latest;
}
