// Makes an intercommunicator, two windows and a file, says "ready", and uses them until there is a file called "stop".
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, stop = 0, out[8] = {}, in[8], exposed[8], *allocated;
    MPI_Comm half, bridge;
    MPI_Win whole, own_half;
    MPI_File file;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 1, &bridge);
    MPI_Comm_set_name(bridge, "bridge");
    MPI_Win_create(exposed, sizeof exposed, sizeof *exposed, MPI_INFO_NULL, MPI_COMM_WORLD, &whole);
    // Open MPI 4 gives both halves' windows the same shared-memory file, and aborts if they are made at once.
    for (int turn = 0; turn < 2; turn++) {
        if (rank % 2 == turn)
            MPI_Win_allocate(sizeof exposed, sizeof *exposed, MPI_INFO_NULL, half, &allocated, &own_half);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_File_open(MPI_COMM_WORLD, "results.bin", MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file);
    MPI_Win_fence(0, whole);
    if (rank == 0) puts("ready"), fflush(stdout);

    while (!stop) {
        MPI_Sendrecv(out, 1 + rank, MPI_INT, rank / 2, 3, in, 8, MPI_INT, rank / 2, 3, bridge, MPI_STATUS_IGNORE);
        MPI_Put(out, 2, MPI_INT, (rank + 1) % size, 0, 2, MPI_INT, whole);
        MPI_Win_fence(0, whole);
        // The second rank of each half makes no call on this window.
        if (rank < 2) {
            MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, own_half);
            MPI_Get(in, 3, MPI_INT, 1, 0, 3, MPI_INT, own_half);
            MPI_Win_unlock(1, own_half);
        }
        MPI_File_write_at(file, 20 * rank, out, 5, MPI_INT, MPI_STATUS_IGNORE);
        usleep(2000);
        stop = !access("stop", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    MPI_File_close(&file);
    MPI_Win_free(&whole);
    MPI_Win_free(&own_half);
    if (rank == 0) puts("all was right");
    return MPI_Finalize();
}
