// Alternates bursts of work with system calls that any signal handler would interrupt, in several threads, and counts
// the failures. It also keeps a profiling timer of its own running, whose ticks it must get.
#include <errno.h>
#include <mpi.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static _Atomic int failures, ticks;

static void on_tick(int signal) { ticks++; }

__attribute__((noipa)) void burst(int steps) { for (volatile int step = 0; step < steps; step++); }

static void *alternate(void *unused) {
    int events = epoll_create1(0), found;
    MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    for (int round = 0; round < 3000; round++) {
        burst(round * 37 % 200000);
        failures += nanosleep(&(struct timespec){0, 1000}, 0) < 0;
        failures += round % 16 == 0 && (poll(0, 0, 1) < 0 || epoll_wait(events, &(struct epoll_event){}, 1, 1) < 0);
    }
    return 0;
}

int main(int argc, char **argv) {
    pthread_t other;
    int status;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &status);
    pthread_create(&other, 0, alternate, 0);
    alternate(0), pthread_join(other, 0);
    if (!fork()) burst(50000000), _exit(execlp("sleep", "sleep", "0.05", NULL));
    failures += wait(&status) < 0 || status;
    signal(SIGPROF, on_tick);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 10000}, {0, 10000}}, 0);
    while (ticks < 10) burst(1000);
    setitimer(ITIMER_PROF, &(struct itimerval){}, 0);
    printf("%d calls failed\n", failures);
    return MPI_Finalize();
}
