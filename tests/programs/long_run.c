// Makes its objects, says "ready", and takes steps until there is a file called "stop". Then prints how many.
// usage: long_run MICROSECONDS-A-STEP [crash|hang]
//
// All messages of a step go to the next rank, and have 1 to 5 integers, as many as the step's broadcast has bytes.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/// The messages with the tag 9 all have one length, and are received this many steps after they were sent.
enum { LEAD = 3 };
static int rank, size, next, previous, in[4][5], out[5], shared[5];
static MPI_Comm ring;
static MPI_Win window;
static MPI_Request persistent[2], early;

__attribute__((noipa)) void step(long nth) {
    int count = 1 + nth % 5, tag = 100 + nth % 30000;
    MPI_Comm copy;
    MPI_Bcast(out, count, MPI_CHAR, 0, ring);
    MPI_Startall(2, persistent);
    MPI_Send(out, count, MPI_INT, next, 8, ring);
    MPI_Wait(&early, MPI_STATUS_IGNORE);
    MPI_Irecv(in[1], 5, MPI_INT, previous, 8, ring, &early);
    MPI_Send(out, 1, MPI_INT, next, 9, ring);
    if (nth >= LEAD) MPI_Recv(in[2], 1, MPI_INT, previous, 9, ring, MPI_STATUS_IGNORE);
    MPI_Sendrecv(out, count, MPI_INT, next, tag, in[3], 5, MPI_INT, previous, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_dup(ring, &copy);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);
    MPI_Put(out, count, MPI_INT, next, 0, count, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Waitall(2, persistent, MPI_STATUSES_IGNORE);
}

__attribute__((noipa)) long solve(int pause) {
    long nth = 0;
    for (int stop = 0; !stop; nth++) {
        step(nth);
        if (pause) usleep(pause);
        stop = nth >= LEAD && !access("stop", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    return nth;
}

int main(int argc, char **argv) {
    MPI_Comm freed;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &freed);
    MPI_Cart_create(freed, 1, &size, (int[]){1}, 0, &ring);
    MPI_Comm_free(&freed);
    MPI_Comm_set_name(ring, "ring");
    MPI_Win_create(shared, sizeof shared, sizeof *shared, MPI_INFO_NULL, ring, &window);
    MPI_Win_fence(0, window);
    MPI_Recv_init(in[0], 1, MPI_INT, previous, 7, ring, &persistent[0]);
    MPI_Send_init(out, 1, MPI_INT, next, 7, ring, &persistent[1]);
    MPI_Irecv(in[1], 5, MPI_INT, previous, 8, ring, &early);
    if (rank == 0) puts("ready"), fflush(stdout);

    long steps = solve(atoi(argv[1]));
    if (argc > 2 && rank == 1 && !strcmp(argv[2], "crash")) abort();
    if (argc > 2) MPI_Recv(in[2], 1, MPI_INT, previous, 10, ring, MPI_STATUS_IGNORE);
    MPI_Send(out, 1, MPI_INT, next, 8, ring);
    MPI_Wait(&early, MPI_STATUS_IGNORE);
    for (int left = LEAD; left > 0; left--) MPI_Recv(in[2], 1, MPI_INT, previous, 9, ring, MPI_STATUS_IGNORE);
    MPI_Win_free(&window);
    if (rank == 0) printf("steps: %ld\n", steps);
    return MPI_Finalize();
}
