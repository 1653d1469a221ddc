// Runs rounds of phases with planted delays. The arguments are "spin" or "sleep", the number of rounds, and then each
// phase as PATTERN,FUNCTION,RANK,COMMON,EXTRA: all ranks work for COMMON milliseconds in `common_work`, and RANK for
// EXTRA more in `slow_FUNCTION`. The others then wait for it in the way that PATTERN names.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, size, spins, one, sum, exposed;
static MPI_Win window;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void work(int milliseconds) {
    if (!spins) return (void)usleep(1000 * milliseconds);
    for (double end = now() + milliseconds / 1e3; now() < end;);
}

#define SLOW(name) __attribute__((noipa)) void name(int milliseconds) { work(milliseconds); }
SLOW(common_work) SLOW(slow_0) SLOW(slow_1) SLOW(slow_2) SLOW(slow_3)

static void communicate(const char *pattern, int late) {
    MPI_Request request;
    int done = 0;
    if (!strcmp(pattern, "chain")) {
        if (rank != late) MPI_Recv(&one, 1, MPI_INT, (rank + size - 1) % size, 0, WORLD, IGNORE);
        if ((rank + 1) % size != late) MPI_Send(&one, 1, MPI_INT, (rank + 1) % size, 0, WORLD);
    } else if (!strcmp(pattern, "allreduce")) {
        MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    } else if (!strcmp(pattern, "iallreduce")) {
        MPI_Iallreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
        MPI_Wait(&request, IGNORE);
    } else if (!strcmp(pattern, "fence")) {
        MPI_Put(&one, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, window);
        MPI_Win_fence(0, window);
    } else if (rank == late) {
        for (int other = 0; other < size; other++)
            if (other != rank) MPI_Send(&one, 1, MPI_INT, other, 0, WORLD);
    } else if (!strcmp(pattern, "test")) {
        MPI_Irecv(&one, 1, MPI_INT, late, 0, WORLD, &request);
        while (!done) MPI_Test(&request, &done, IGNORE);
    } else {
        MPI_Probe(late, 0, WORLD, IGNORE);
        MPI_Recv(&one, 1, MPI_INT, late, 0, WORLD, IGNORE);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    spins = !strcmp(argv[1], "spin");
    MPI_Win_create(&exposed, sizeof exposed, sizeof exposed, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    double start = now();
    for (int round = 0; round < atoi(argv[2]); round++) {
        for (int phase = 3; phase < argc; phase++) {
            char pattern[16];
            int function, late, common, extra;
            sscanf(argv[phase], "%15[a-z],%d,%d,%d,%d", pattern, &function, &late, &common, &extra);
            common_work(common);
            if (rank == late && extra)
                function == 0 ? slow_0(extra) : function == 1 ? slow_1(extra) : function == 2 ? slow_2(extra) : slow_3(extra);
            communicate(pattern, late);
        }
    }
    if (rank == 0) printf("microseconds %.0f\n", 1e6 * (now() - start));
    MPI_Win_free(&window);
    return MPI_Finalize();
}
