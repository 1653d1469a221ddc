// Ordinary code whose instructions are easy to misread.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define TRACED __attribute__((noinline, noipa))

enum { STEPS = 30000000 };
static volatile long sink;

/// This function's jump table starts with a case that the compiler moves to a cold section.
TRACED long t_switch(long steps) {
    long value = 1;
    for (long step = 0; step < steps; step++) switch (value % 5 + 1 + sink) {
            case 0:
                abort();
            case 1:
                value += 3;
                break;
            case 2:
                value ^= 9;
                break;
            case 3:
                value += step;
                break;
            case 4:
                value /= 3;
                break;
            case 5:
                value += 7;
                break;
        }
    return value;
}

TRACED long t_machine(long steps) {
    static void *const next[] = {&&add, &&turn, &&end};
    long value = 0;
    goto *next[sink];
add:
    value += steps;
    goto *next[1 + !--steps];
turn:
    value ^= 5;
    goto *next[sink];
end:
    return value;
}

/// Whether the return address that it finds by the frame pointer lies near its own code.
TRACED int t_walk(void) {
    char *volatile *volatile frame = __builtin_frame_address(0);
    return labs(frame[1] - (char *)t_walk) < 1 << 20;
}

TRACED long t_tiny(long value) { return value + 1; }

TRACED long t_maybe(long value) { return value ? t_tiny(value) : 7; }

/// This function gets a return probe, so rtrace replaces all its links when a signal arrives.
TRACED long t_sum(volatile long *terms, long count) {
    long sum = 0;
    for (long at = 0; at < count; at++) sum += *terms;
    return sum * *terms;
}

static void ignore(int signal) {}

int main(void) {
    printf("%ld\n", t_switch(STEPS + sink));
    printf("%ld\n", t_machine(STEPS + sink));
    printf("%d\n", t_walk());
    printf("%ld\n", t_maybe(sink + 1));
    printf("%ld\n", t_sum(&sink, sink + 3));
    signal(SIGUSR1, ignore);
    for (int round = 0; round < 4; round++) printf("%ld\n", t_tiny(sink)), raise(round ? 0 : SIGUSR1);
}
