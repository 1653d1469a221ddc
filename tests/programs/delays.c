// Three ranks, of which one comes late to each kind of call. Each prints when it entered, as "CASE RANK SECONDS".
#include <mpi.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define CASE(name) __attribute__((noinline)) void name(void)
#define ARRIVE(late) arrive(__func__, late)

static int rank, one, other;
static MPI_Request requests[2];

static void arrive(const char *name, int late) {
    struct timespec now;
    if (rank == late) usleep(800000);
    clock_gettime(CLOCK_MONOTONIC, &now);
    printf("%s %d %ld.%09ld\n", name, rank, now.tv_sec, now.tv_nsec);
}

CASE(in_recv) {
    ARRIVE(1);
    if (rank == 0) MPI_Recv(&one, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(&one, 1, MPI_INT, 0, 0, WORLD);
}

CASE(in_wait) {
    if (rank == 0) MPI_Irecv(&one, 1, MPI_INT, 2, 0, WORLD, requests), usleep(200000);
    ARRIVE(2);
    if (rank == 0) MPI_Wait(requests, MPI_STATUS_IGNORE);
    if (rank == 2) MPI_Send(&one, 1, MPI_INT, 0, 0, WORLD);
}

/// Both senders are late, and the call waits once, for the later.
CASE(in_waitall) {
    if (rank == 0) MPI_Irecv(&one, 1, MPI_INT, 1, 0, WORLD, requests);
    if (rank == 0) MPI_Irecv(&other, 1, MPI_INT, 2, 0, WORLD, requests + 1);
    if (rank == 2) usleep(300000);
    ARRIVE(1);
    rank ? MPI_Send(&one, 1, MPI_INT, 0, 0, WORLD) : MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

CASE(in_sendrecv) {
    ARRIVE(2);
    if (rank != 1)
        MPI_Sendrecv(&one, 1, MPI_INT, 2 - rank, 0, &other, 1, MPI_INT, 2 - rank, 0, WORLD, MPI_STATUS_IGNORE);
}

CASE(in_ssend) {
    ARRIVE(1);
    if (rank == 0) MPI_Ssend(&one, 1, MPI_INT, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(&one, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

CASE(in_barrier) { ARRIVE(2), MPI_Barrier(WORLD); }
CASE(in_allreduce) { ARRIVE(1), MPI_Allreduce(&one, &other, 1, MPI_INT, MPI_SUM, WORLD); }
CASE(in_bcast) { ARRIVE(2), MPI_Bcast(&one, 1, MPI_INT, 2, WORLD); }
CASE(in_reduce) { ARRIVE(1), MPI_Reduce(&one, &other, 1, MPI_INT, MPI_SUM, 0, WORLD); }

int main(int argc, char **argv) {
    void (*cases[])(void) = {in_recv,    in_wait,      in_waitall, in_sendrecv, in_ssend,
                             in_barrier, in_allreduce, in_bcast,   in_reduce};
    setvbuf(stdout, NULL, _IOFBF, BUFSIZ);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    for (int nth = 0; nth < sizeof cases / sizeof *cases; nth++) MPI_Barrier(WORLD), cases[nth]();
    return MPI_Finalize();
}
