// Runs the preloaded library's clock on a made-up processor, where readings are delayed now and then, and all are
// slower in the second half. Prints the worst error in nanoseconds, and how many of 1,000 times needed a reading.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define TICKS_A_NS 2
#define ROUNDS 20000000

static long ticks = 1000000000, step, readings;

static void pass_time(void) { ticks += step + (random() % 20 ? 0 : random() % 400); }

static void read_made_up_clock(struct timespec *time) {
    readings++;
    pass_time();
    *time = (struct timespec){ticks / TICKS_A_NS / 1000000000, ticks / TICKS_A_NS % 1000000000};
    pass_time();
}

#define __builtin_ia32_rdtsc() ticks
#define clock_gettime(id, time) read_made_up_clock(time)
#include "clock.h"

// The stubs that come with it call these.
void intercept(void) {}
void prepare(void) {}
void prepare_lookup(void) {}

int main(void) {
    struct clock clock = {.has_steady_ticks = 1};
    long worst = 0;
    for (long round = 0; round < ROUNDS; round++) {
        step = round < ROUNDS / 2 ? 40 : 150;
        long before = (ticks += 200) / TICKS_A_NS, now = read_clock(&clock), after = ticks / TICKS_A_NS;
        long error = now < before ? before - now : now - after;
        worst = error > worst ? error : worst;
    }
    printf("%ld %ld", worst, readings * 1000 / ROUNDS);
}
