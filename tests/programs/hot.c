// Rounds of work that consist of calls to one tiny function. It prints the nanoseconds that they took.
// usage: hot ROUNDS CALLS
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static volatile long sink;

__attribute__((noipa)) long leaf(long value) { return value * 3 + 1; }

__attribute__((noipa)) void round_of_work(long calls) {
    for (long call = 0; call < calls; call++) sink = leaf(call);
}

__attribute__((noipa)) void all_rounds(long rounds, long calls) {
    for (long round = 0; round < rounds; round++) round_of_work(calls);
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int main(int argc, char **argv) {
    long start = now();
    all_rounds(atol(argv[1]), atol(argv[2]));
    printf("%ld\n", now() - start);
}
