// Runs four functions in turn, each for a fixed processor time. usage: four_phases PERCENT-MORE-IN-SOLVE
#include <stdlib.h>
#include <time.h>

static volatile long sink;

static inline __attribute__((always_inline)) void burn(double seconds) {
    for (clock_t end = clock() + seconds * CLOCKS_PER_SEC; clock() < end;)
        for (int step = 0; step < 50000; step++) sink++;
}

__attribute__((noipa)) void assemble(void) { burn(0.06); }
__attribute__((noipa)) void solve(int more) { burn(0.1 + 0.001 * more); }
__attribute__((noipa)) void update(void) { burn(0.05); }
__attribute__((noipa)) void output(void) { burn(0.04); }

int main(int argc, char **argv) {
    for (int step = 0; step < 6; step++) assemble(), solve(atoi(argv[1])), update(), output();
}
