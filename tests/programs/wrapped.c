// Rank 0 is late twice. The other rank waits for it behind one wrapper, from two callers with frames of the same size.
#include <mpi.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
static int rank;

KEPT int synchronise(void) { return MPI_Barrier(MPI_COMM_WORLD) + 1; }
KEPT int short_step(void) { return usleep(rank ? 0 : 300000) + synchronise(); }
KEPT int long_step(void) { return usleep(rank ? 0 : 900000) + synchronise(); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    short_step(), long_step();
    return MPI_Finalize();
}
