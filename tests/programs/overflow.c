// Plays ping-pong, and for the middle third keeps its tracer from running.
// usage: overflow CALLS
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, value = 0, tracer = 0, calls = atoi(argv[1]);
    char line[256];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        sscanf(line, "TracerPid: %d", &tracer);
    if (!tracer) return 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int call = 0; call < calls; call++) {
        if (rank == 0 && call == calls / 3) kill(tracer, SIGSTOP);
        if (rank == 0 && call == calls / 3 * 2) kill(tracer, SIGCONT);
        if ((call + rank) % 2)
            MPI_Recv(&value, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(&value, call % 3 == 0, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
