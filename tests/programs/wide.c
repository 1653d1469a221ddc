// The first and the last rank each print what a call costs them, while all others sleep. usage: wide mpi|function CALLS
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

volatile long total;

__attribute__((noinline)) void step(long amount) {
    for (long left = amount % 2; left >= 0; left--) total += amount;
}

static void meet(void) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;) usleep(30000);
}

int main(int argc, char **argv) {
    int rank, size;
    long calls = atol(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int turn = 0; turn < 2; turn++) {
        meet();
        if (rank != turn * (size - 1)) continue;
        double start = MPI_Wtime();
        for (long call = 0; call < calls; call++)
            argv[1][0] == 'm' ? MPI_Send(0, 0, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD) : (step(call), 0);
        printf("%.1f\n", (MPI_Wtime() - start) * 1e9 / calls);
    }
    meet();
    return MPI_Finalize();
}
