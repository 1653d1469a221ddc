// Two ranks wait for each other, until there is a file called "stop". usage: deadlock recv|send
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, value = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) puts("ready"), fflush(stdout);
    if (argv[1][0] == 'r') {
        MPI_Recv(&value, 1, MPI_INT, rank ^ 1, 40 + rank, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (rank == 0) {
        MPI_Ssend(&value, 1, MPI_INT, argc - 1, 20 + argc, MPI_COMM_WORLD);
    } else {
        while (access("stop", F_OK)) usleep(1000);
        MPI_Recv(&value, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
