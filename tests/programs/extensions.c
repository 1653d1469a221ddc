// Uses what is not in every library: Open MPI 4's persistent collectives, or else partitioned communication.
#include "expect.h"
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

int main(void) {
    int data[2] = {};
    MPI_Request request;
    begin(MPI_THREAD_SINGLE);
#ifdef OPEN_MPI
    MPIX_Allreduce_init(data, data + 1, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < 3; round++) {
        MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_collective("ALLREDUCE", WORLD, NO_ROOT, 4 * size, 4 * size);
    }
#else
    if (rank == 0) MPI_Psend_init(data, 2, 1, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &request);
    if (rank == 1) MPI_Precv_init(data, 2, 1, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    if (rank == 0) MPI_Pready_range(0, 1, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
#endif
    MPI_Request_free(&request);
    return end();
}
