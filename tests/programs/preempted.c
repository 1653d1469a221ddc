// A rank that shares its processor with a busy process. It computes, sleeps, moves and faults, and prints what the
// kernel has counted for it.
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGES = 1000, PAGE = 4096 };

static long cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static long time_in_run_queue(void) {
    long time;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    fscanf(file, "%*d %ld", &time);
    fclose(file);
    return time;
}

static void move_to(int cpu) {
    cpu_set_t set = {};
    CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
}

__attribute__((noinline)) void compute(void) {
    long waited = time_in_run_queue(), start = cpu_time();
    while (cpu_time() - start < 300000000) continue;
    printf("waited %ld\nran %ld\n", time_in_run_queue() - waited, cpu_time() - start);
}

__attribute__((noinline)) void rest(void) { usleep(50000); }

__attribute__((noinline)) void move(void) { move_to(1), move_to(0); }

__attribute__((noinline)) void touch(void) {
    char *memory = mmap(NULL, PAGES * PAGE, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, PAGES * PAGE, MADV_NOHUGEPAGE);
    memset(memory, 1, PAGES * PAGE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    move_to(0);
    int rival = fork();
    while (!rival) continue;
    compute(), rest(), move(), touch();
    kill(rival, SIGKILL);
    MPI_Finalize();
}
