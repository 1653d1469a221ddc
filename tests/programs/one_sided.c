// Each kind of transfer and of synchronisation, between two ranks.
#include <mpi.h>
#include <stddef.h>

int main(void) {
    int rank, *memory, data[8] = {0}, result[8];
    MPI_Win window;
    MPI_Group everyone, other;
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int peer = rank ^ 1;
    MPI_Win_allocate(256, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_fence(0, window);
    MPI_Put(data, 3, MPI_INT, peer, 0, 3, MPI_INT, window);
    MPI_Put(data, 3, MPI_INT, MPI_PROC_NULL, 0, 3, MPI_INT, window);
    MPI_Get(result, 2, MPI_INT, peer, 8, 2, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, window);
    MPI_Accumulate(data, 4, MPI_INT, peer, 0, 4, MPI_INT, MPI_SUM, window);
    MPI_Win_flush(peer, window);
    MPI_Get_accumulate(data, 2, MPI_INT, result, 2, MPI_INT, peer, 0, 2, MPI_INT, MPI_SUM, window);
    MPI_Fetch_and_op(NULL, &result[4], MPI_INT, peer, 16, MPI_NO_OP, window);
    MPI_Compare_and_swap(&data[0], &data[1], &result[5], MPI_INT, peer, 17, window);
    MPI_Win_unlock(peer, window);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock_all(0, window);
    MPI_Rput(data, 5, MPI_INT, peer, 0, 5, MPI_INT, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_sync(window);
    MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_get_group(window, &everyone);
    MPI_Group_incl(everyone, 1, &peer, &other);
    MPI_Win_post(other, 0, window);
    MPI_Win_start(other, 0, window);
    MPI_Put(data, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
