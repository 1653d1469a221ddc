// Two ranks exchange a message in each step, and rank 1 comes late to it.
#include <mpi.h>
#include <unistd.h>

__attribute__((noinline)) void refine(int rank) {
    usleep(rank ? 50000 : 1000); // the slow line
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    int rank, out[300] = {0}, in[300];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int step = 0; step < 10; step++) {
        refine(rank);
        MPI_Sendrecv(out, 100 + 200 * rank, MPI_INT, !rank, step, in, 300, MPI_INT, !rank, step, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
