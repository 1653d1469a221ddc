// Exchanges one message. Then rank 0 sends one that is never received, and all wait for one that never comes.
// usage: ends_badly crash|abort|exit|hang
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Sendrecv_replace(&value, 1, MPI_INT, rank ^ 1, 1, rank ^ 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        MPI_Send(&value, 1, MPI_INT, 1, 2, MPI_COMM_WORLD);
        usleep(300000);
        if (!strcmp(argv[1], "crash")) raise(SIGSEGV);
        if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 7);
        if (!strcmp(argv[1], "exit")) return 3;
        puts("ready");
        fflush(stdout);
    }
    MPI_Recv(&value, 1, MPI_INT, rank ^ 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
