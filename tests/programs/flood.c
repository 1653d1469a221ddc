// Calls MPI as fast as it can, and prints the nanoseconds that a call took.
// usage: flood null|pairs CALLS
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, value = 0, in_pairs = !strcmp(argv[1], "pairs");
    long calls = atol(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long call = 0; call < calls; call++) {
        if (!in_pairs)
            MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
        else if ((call + rank) % 2)
            MPI_Recv(&value, 1, MPI_INT, rank ^ 1, call % 30000, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(&value, 1, MPI_INT, rank ^ 1, call % 30000, MPI_COMM_WORLD);
    }
    printf("%.1f\n", (MPI_Wtime() - start) * 1e9 / calls);
    return MPI_Finalize();
}
