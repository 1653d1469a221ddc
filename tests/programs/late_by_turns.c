// At the barrier, rank 0 is late by 300 ms and then rank 1 by 80 ms. At the reduction each is late by 100 ms in its turn.
#include <mpi.h>
#include <unistd.h>

int main(void) {
    int rank, sum;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int turn = 0; turn < 2; turn++) {
        if (rank == turn) usleep(turn ? 80000 : 300000);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    for (int turn = 0; turn < 2; turn++) {
        if (rank == turn) usleep(100000);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
