// Hangs in one of the usual ways, or only seems to. It needs four ranks or more. usage: hangs CASE
//
// The ranks that a case does not name wait in a barrier.
#include <mpi.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LARGE = 1 << 20 };
static int rank, size, small[4];
static char large[LARGE];
static volatile long sink;

/// Ranks 1 and 2 of the world send the tag 5, and expect 6.
__attribute__((noipa)) void exchange_halos(MPI_Comm comm, int peer) {
    MPI_Request requests[2];
    MPI_Irecv(small, 1, MPI_INT, peer, 6, comm, &requests[0]);
    MPI_Isend(small + 1, 1, MPI_INT, peer, 5, comm, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    sink++;
}

__attribute__((noipa)) void iterate(void) {
    for (;;) sink++;
}

__attribute__((noipa)) void read_input(void) {
    int ends[2];
    if (!pipe(ends)) sink += read(ends[0], small, 1);
}

__attribute__((noipa)) void compute(double seconds) {
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)
        for (int step = 0; step < 1000000; step++) sink++;
}

/// Rank 0 tests a receive from rank 1 without a pause, and rank 1 probes for a message from rank 0 now and then.
static void poll_for_ever(void) {
    MPI_Request request;
    if (rank == 0) MPI_Irecv(small, 1, MPI_INT, 1, 8, MPI_COMM_WORLD, &request);
    for (int flag = 0; !flag;) {
        if (rank == 0) MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
        if (rank == 1) usleep(1000), MPI_Iprobe(0, 9, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
}

/// Each look finds the ranks in the same call, and nothing in the program ever changes.
static void ping_pong(void) {
    if (rank % 2) MPI_Send(small, 1, MPI_INT, rank ^ 1, 1, MPI_COMM_WORLD);
    for (;;) {
        MPI_Recv(small, 1, MPI_INT, rank ^ 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(small, 1, MPI_INT, rank ^ 1, 1, MPI_COMM_WORLD);
    }
}

__attribute__((noipa)) void wait_a_while(void) {
    sem_t never;
    sem_init(&never, 0, 0);
    sink += sem_timedwait(&never, &(struct timespec){time(0) + 1000});
}

int main(int argc, char **argv) {
#define IS(name) !strcmp(argv[1], name)
    MPI_Comm reversed;
    MPI_Request requests[2];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, rank > 0, -rank, &reversed);
    MPI_Comm_set_name(reversed, "reversed");
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) puts("ready"), fflush(stdout);

    if (IS("tags") && (rank == 1 || rank == 2)) exchange_halos(MPI_COMM_WORLD, 3 - rank);
    if (IS("split") && (rank == 1 || rank == 2)) exchange_halos(reversed, size - 1 - (3 - rank));
    if (IS("sends") && rank < 3) MPI_Send(large, LARGE, MPI_CHAR, (rank + 1) % 3, 4, MPI_COMM_WORLD);
    if (IS("skips") && rank != 2) MPI_Allreduce(small, small + 1, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (IS("skips")) return MPI_Finalize();
    if (IS("differs") && rank == 3) MPI_Allreduce(small, small + 1, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (IS("loop") && rank == 3) iterate();
    if (IS("pipe") && rank == 1) read_input();
    if (IS("timed") && rank == 1) wait_a_while();
    if (IS("crashes") && rank == 0) compute(4);
    if (IS("crashes")) MPI_Barrier(MPI_COMM_WORLD), usleep(500000), rank == 3 ? abort() : (void)0;
    while (IS("reduces")) MPI_Allreduce(small, small + 1, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (IS("wildcard") && rank == 2)
        MPI_Recv(small, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (IS("polls") && rank < 2) poll_for_ever();
    if (IS("ping-pong")) ping_pong();
    // Rank 0 has a receive from rank 1 that is never served, but waits only for the one from rank 3.
    if (IS("other") && rank == 0) {
        MPI_Irecv(small, 1, MPI_INT, 1, 1, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(small + 1, 1, MPI_INT, 3, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    }
    if (IS("other") && rank == 3) iterate();
    for (int step = 0; IS("slow") && step < (argc > 2 ? atoi(argv[2]) : 1 << 30); step++) {
        if (rank == step % size) compute(1.5);
        MPI_Sendrecv(small, 1, MPI_INT, (rank + 1) % size, 2, small + 1, 1, MPI_INT, (rank + size - 1) % size, 2,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(small, small + 1, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
