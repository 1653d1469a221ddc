// Each OpenMP thread of each rank runs `work`, after `prepare` on the first thread alone. The arguments are the
// milliseconds of `prepare`, of `work` on the last thread of rank 0, and of `work` on all other threads.
#include <mpi.h>
#include <omp.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noinline)) void prepare(int milliseconds) { usleep(1000 * milliseconds); }
__attribute__((noinline)) void work(int milliseconds) { usleep(1000 * milliseconds + 1); }

int main(int argc, char **argv) {
    int rank, level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    prepare(atoi(argv[1]));
#pragma omp parallel
    work(atoi(argv[rank == 0 && omp_get_thread_num() == omp_get_num_threads() - 1 ? 2 : 3]));
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
