// Makes its communicators and datatypes, says "ready", and exchanges messages until there is a file called "stop".
//
// In each half of the world, in reverse order, a rank sends its successor 1 to 5 blocks of 48 bytes with the tag 7. It
// checks all that it gets. The first rank also keeps three messages with the tag 9 on their way to the second.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { LEAD = 3 };

__attribute__((noinline)) void check(int condition) {
    if (!condition) abort();
}

int main(int argc, char **argv) {
    int world_rank, rank, size, stop = 0;
    double out[64], in[64];
    MPI_Comm half, copy;
    MPI_Datatype block;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    MPI_Comm_split(MPI_COMM_WORLD, world_rank % 2, -world_rank, &half);
    MPI_Comm_dup(half, &copy);
    MPI_Comm_set_name(half, "half");
    MPI_Comm_rank(half, &rank);
    MPI_Comm_size(half, &size);
    MPI_Type_vector(3, 2, 4, MPI_DOUBLE, &block);
    MPI_Type_commit(&block);
    for (int lead = 0; lead < LEAD && world_rank == 0; lead++) MPI_Send(out, lead + 1, MPI_INT, 1, 9, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    if (world_rank == 0) puts("ready"), fflush(stdout);

    for (long step = 0; !stop; step++) {
        MPI_Request request;
        MPI_Status status;
        out[0] = step;
        MPI_Irecv(in, 5, block, (rank + size - 1) % size, 7, half, &request);
        usleep(200 * (step % 7));
        MPI_Send(out, 1 + step % 5, block, (rank + 1) % size, 7, half);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check(in[0] == step);
        if (world_rank == 0) MPI_Send(out, (step + LEAD) % 100 + 1, MPI_INT, 1, 9, MPI_COMM_WORLD);
        if (world_rank == 1) MPI_Recv(in, 128, MPI_INT, 0, 9, MPI_COMM_WORLD, &status);
        MPI_Bcast(out, 1 + step % 5, MPI_CHAR, 0, copy);
        MPI_Barrier(copy);
        stop = !access("stop", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    for (int lead = 0; lead < LEAD && world_rank == 1; lead++)
        MPI_Recv(in, 128, MPI_INT, 0, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (world_rank == 0) puts("all was right");
    return MPI_Finalize();
}
