// Prints each signal that it gets, and ends on SIGUSR2.
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static void note(int signal) {
    dprintf(1, "got %d\n", signal);
    if (signal == SIGUSR2) _exit(0);
}

int main(void) {
    int signals[] = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGURG, SIGRTMIN + 1};
    for (unsigned at = 0; at < sizeof signals / sizeof *signals; at++) signal(signals[at], note);
    dprintf(1, "ready\n");
    for (;;) pause();
}
