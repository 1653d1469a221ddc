// Passes messages round a ring. The demo traces it, and the tests know each of its events.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int rank, size, token[4] = {0};
    double halo[100] = {0}, ghost[200], total;
    MPI_Request requests[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    double start = MPI_Wtime();

    MPI_Bcast(token, 4, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 0) MPI_Send(token, 3, MPI_INT, next, 1, MPI_COMM_WORLD);
    MPI_Recv(token, 4, MPI_INT, previous, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank != 0) MPI_Send(token, 3, MPI_INT, next, 1, MPI_COMM_WORLD);

    MPI_Sendrecv(halo, 10, MPI_DOUBLE, next, 2, ghost, 200, MPI_DOUBLE, previous, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(ghost, 200, MPI_DOUBLE, next, 3, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(halo, 100, MPI_DOUBLE, previous, 3, MPI_COMM_WORLD, &requests[1]);
    MPI_Status statuses[2];
    MPI_Waitall(2, requests, statuses);

    double elapsed = MPI_Wtime() - start;
    MPI_Allreduce(&elapsed, &total, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("the token went round %d ranks\n", size);
    return MPI_Finalize();
}
