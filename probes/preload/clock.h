// SPDX-License-Identifier: MIT OR GPL-2.0
// Gives the time of the monotonic clock for the price of reading the cycle counter. Each thread reads both together
// (the anchor), and extrapolates from there for about 0.1 ms, in which they drift apart by a few nanoseconds at most.
#pragma once
#include <linux/types.h>
#include <sys/syscall.h>
#include <time.h>

#include ARCH_HEADER

/// How long an anchor is used.
#define WINDOW_TICKS (ticks_per_second() >> 13)
/// The moment within `clock_gettime` at which the clock is read is unknown. A reading that took this much longer than
/// the quickest is not used as an anchor, since its error could exceed the flight time of a message between two cores.
#define MAX_DELAY_TICKS ((ticks_per_second() >> 25) ?: 1)
/// The counter's rate is measured over a span between these two lengths.
#define MIN_SPAN_NS 1000000
#define MAX_SPAN_NS 100000000

struct instant {
    __u64 ticks, ns;
};

struct clock {
    struct instant anchor, start;
    /// For how many ticks the anchor is valid; 0 if there is no usable anchor.
    __u64 window;
    /// Nanoseconds per tick, times 2^32.
    __u64 rate;
    /// The fewest ticks that a reading has taken. It rises slowly, in case the processor has slowed down.
    __u64 quickest;
    /// The last time returned, so that time never goes backwards.
    __u64 latest;
    int has_steady_ticks;
};

/// The vDSO's function. That of the C library may be traced, or replaced by one that fakes the time.
static int (*vdso_clock)(clockid_t clock, struct timespec *time);

/// Reads the counter and the clock together, and returns how many ticks that took.
static inline __u64 read_both(struct instant *now) {
    struct timespec time;
    __u64 before = read_ticks();
    if (!vdso_clock || vdso_clock(CLOCK_MONOTONIC, &time)) system_call(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
    __u64 taken = read_ticks() - before;
    *now = (struct instant){before + taken / 2, time.tv_sec * 1000000000ull + time.tv_nsec};
    return taken;
}

/// Returns the time from the kernel's clock, and makes it the new anchor if the reading was quick.
static __attribute__((noinline)) __u64 anchor_clock(struct clock *clock) {
    struct instant now;
    __u64 taken = read_both(&now), limit = clock->quickest + MAX_DELAY_TICKS;
    clock->window = 0;
    if (!clock->has_steady_ticks) return now.ns;
    // Try again: the first reading has warmed the caches.
    if (taken > limit) taken = read_both(&now);
    clock->quickest = taken <= clock->quickest ? taken : clock->quickest + 1;
    if (taken > limit) return now.ns;
    clock->anchor = now;
    __u64 span = now.ns - clock->start.ns;
    // The counter may have been reset while the machine was suspended.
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
