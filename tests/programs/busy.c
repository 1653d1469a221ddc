// Runs the same work at the bottom of ten frames, and prints how many seconds that took.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

/// Each step depends on the one before, so the speed does not vary with the caches or the other hardware thread.
__attribute__((noipa)) double work(long steps) {
    double value = 1;
    while (steps--) value = value / 1.0000001 + 1;
    return value;
}

#define FRAME(name, callee) \
    __attribute__((noipa)) double name(long steps) { return callee(steps) + *(volatile char[300]){0}; }
FRAME(a, work) FRAME(b, a) FRAME(c, b) FRAME(d, c) FRAME(e, d) FRAME(f, e) FRAME(g, f) FRAME(h, g) FRAME(i, h)

int main(int argc, char **argv) {
    double start = seconds_on(CLOCK_MONOTONIC), result = i(atol(argv[1]));
    printf("%f\n", seconds_on(CLOCK_MONOTONIC) - start);
    return result < 0;
}
