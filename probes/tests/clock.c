// Runs the preloaded library's clock on a simulated processor, where some readings are delayed, and all are slower in
// the second half. Prints the worst error in nanoseconds, and how many in 1,000 timestamps needed the kernel's clock.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define TICKS_PER_NS 2
#define ROUNDS 20000000

static long ticks = 1000000000, step, readings;

static void pass_time(void) { ticks += step + (random() % 20 ? 0 : random() % 400); }

static int read_simulated_clock(clockid_t clock, struct timespec *time) {
    readings++;
    pass_time();
    *time = (struct timespec){ticks / TICKS_PER_NS / 1000000000, ticks / TICKS_PER_NS % 1000000000};
    pass_time();
    return 0;
}

static long read_ticks(void) { return ticks; }

static unsigned long ticks_per_second(void) { return TICKS_PER_NS * 1000000000ul; }

// The simulated counter replaces the processor's header, from which the clock needs nothing else.
#define ARCH_HEADER <stddef.h>
#define system_call(...) abort()
#include "clock.h"

int main(void) {
    struct clock clock = {.has_steady_ticks = 1};
    vdso_clock = read_simulated_clock;
    long worst = 0;
    for (long round = 0; round < ROUNDS; round++) {
        step = round < ROUNDS / 2 ? 40 : 150;
        long before = (ticks += 200) / TICKS_PER_NS, now = read_clock(&clock), after = ticks / TICKS_PER_NS;
        long error = now < before ? before - now : now - after;
        worst = error > worst ? error : worst;
    }
    printf("%ld %ld", worst, readings * 1000 / ROUNDS);
}
