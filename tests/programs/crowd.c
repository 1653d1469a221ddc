// Starts N workers, by fork alone or with an exec. Two of them in turn print what a call costs, while the others sleep.
// usage: crowd fork|exec N CALLS
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { READY = 10, GO };

volatile long total;

__attribute__((noipa)) void step(long amount) { total += amount; }

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

/// A byte from GO is a turn, and the end of that pipe is the end of the job.
static int work(long calls) {
    char byte = 0;
    step(0);
    while (write(READY, &byte, 1) == 1 && read(GO, &byte, 1) == 1) {
        double start = now();
        for (long call = 0; call < calls; call++) step(call);
        dprintf(1, "%.1f\n", (now() - start) / calls);
    }
    return 0;
}

int main(int count, char **words) {
    if (!strcmp(words[1], "work")) return work(atol(words[2]));
    int ready[2], go[2], workers = atoi(words[2]);
    if (pipe(ready) || pipe(go)) return 1;
    dup2(ready[1], READY), dup2(go[0], GO);
    char byte;
    for (int nth = 0; nth < workers; nth++) {
        if (!fork()) {
            close(go[1]);
            return strcmp(words[1], "exec") ? work(atol(words[3])) : execl(words[0], words[0], "work", words[3], NULL);
        }
        if (read(ready[0], &byte, 1) != 1) return 1;
    }
    for (int turn = 0; turn < 2; turn++)
        if (write(go[1], &byte, 1) != 1 || read(ready[0], &byte, 1) != 1) return 1;
    close(go[1]);
    while (wait(0) > 0);
}
