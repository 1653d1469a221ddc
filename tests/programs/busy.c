// Reads the clock for some seconds at the bottom of ten frames, and prints the sum of the gaps between two readings.
// That is the time that interrupts and other processes have taken from it.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

__attribute__((noipa)) double watch(double seconds) {
    double lost = 0, last = now();
    for (double end = last + seconds, time; (time = now()) < end; last = time)
        if (time - last > 5e-7) lost += time - last;
    return lost;
}

#define FRAME(name, callee) \
    __attribute__((noipa)) double name(double seconds) { return callee(seconds) + *(volatile char[300]){0}; }
FRAME(a, watch) FRAME(b, a) FRAME(c, b) FRAME(d, c) FRAME(e, d) FRAME(f, e) FRAME(g, f) FRAME(h, g) FRAME(i, h)

int main(int argc, char **argv) { printf("%f\n", i(atof(argv[1]))); }
