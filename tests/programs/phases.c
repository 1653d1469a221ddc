// MPI calls from several places, and across a pause. usage: phases [pause]
#include <mpi.h>
#include <rtrace.h>

static int rank, in, out;

static void add(void *from, void *to, int *count, MPI_Datatype *type) { *(int *)to += *(int *)from; }

__attribute__((noinline)) void reduce_twice(void) {
    MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(&out, &in, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    out++;
}

static inline __attribute__((always_inline)) void inlined(void) { MPI_Bcast(&in, 1, MPI_INT, 0, MPI_COMM_WORLD); }

__attribute__((noinline)) void tail(void) { MPI_Barrier(MPI_COMM_WORLD); }

/// Rank 1 pauses its recording for a while. Only the messages with the tags 1 and 5 have both ends recorded.
static void across_a_pause(void) {
    MPI_Comm copy;
    MPI_Request requests[2];
    int values[2];
    if (rank == 0) {
        for (int tag = 1; tag <= 4; tag++) MPI_Send(&out, 1, MPI_INT, 1, tag, MPI_COMM_WORLD);
        MPI_Recv(&in, 1, MPI_INT, 1, 6, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        MPI_Send(&out, 1, MPI_INT, 1, 5, copy);
    } else {
        MPI_Recv(&in, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(&values[0], 1, MPI_INT, 0, 2, MPI_COMM_WORLD, &requests[0]);
        rtrace_off();
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        MPI_Recv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(&values[1], 1, MPI_INT, 0, 4, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(&out, 1, MPI_INT, 0, 6, MPI_COMM_WORLD, &requests[0]);
        MPI_Comm_dup(MPI_COMM_WORLD, &copy);
        rtrace_on();
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        MPI_Recv(&in, 1, MPI_INT, 0, MPI_ANY_TAG, copy, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(copy);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc > 1) {
        across_a_pause();
    } else {
        MPI_Op op;
        reduce_twice(), inlined(), tail();
        MPI_Op_create(add, 1, &op);
        MPI_Reduce_local(&out, &in, 1, MPI_INT, op);
    }
    MPI_Finalize();
}
