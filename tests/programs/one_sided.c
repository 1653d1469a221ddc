// Each kind of transfer and of synchronisation, between two ranks.
#include "expect.h"

int main(void) {
    int *memory, data[8] = {0}, result[8];
    MPI_Win window;
    MPI_Group members, other;
    MPI_Request request;
    begin(MPI_THREAD_SINGLE);
    int peer = rank ^ 1;
    MPI_Win_allocate(256, 4, MPI_INFO_NULL, WORLD, &memory, &window);
    MPI_Win_fence(0, window);
    MPI_Put(data, 3, MPI_INT, peer, 0, 3, MPI_INT, window);
    expect_transfer(peer, bytes_of(3, MPI_INT));
    MPI_Put(data, 3, MPI_INT, MPI_PROC_NULL, 0, 3, MPI_INT, window);
    MPI_Get(result, 2, MPI_INT, peer, 8, 2, MPI_INT, window);
    expect_transfer(peer, bytes_of(2, MPI_INT));
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, window);
    MPI_Accumulate(data, 4, MPI_INT, peer, 0, 4, MPI_INT, MPI_SUM, window);
    expect_transfer(peer, bytes_of(4, MPI_INT));
    MPI_Win_flush(peer, window);
    MPI_Get_accumulate(data, 2, MPI_INT, result, 2, MPI_INT, peer, 0, 2, MPI_INT, MPI_SUM, window);
    expect_transfer(peer, bytes_of(2, MPI_INT));
    MPI_Fetch_and_op(NULL, &result[4], MPI_INT, peer, 16, MPI_NO_OP, window);
    expect_transfer(peer, bytes_of(0, MPI_INT));
    MPI_Compare_and_swap(&data[0], &data[1], &result[5], MPI_INT, peer, 17, window);
    expect_transfer(peer, bytes_of(2, MPI_INT));
    MPI_Win_unlock(peer, window);
    barrier(WORLD);

    MPI_Win_lock_all(0, window);
    MPI_Rput(data, 5, MPI_INT, peer, 0, 5, MPI_INT, window, &request);
    expect_transfer(peer, bytes_of(5, MPI_INT));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_sync(window);
    MPI_Win_unlock_all(window);
    barrier(WORLD);

    MPI_Win_get_group(window, &members);
    MPI_Group_incl(members, 1, &peer, &other);
    MPI_Win_post(other, 0, window);
    MPI_Win_start(other, 0, window);
    MPI_Put(data, 1, MPI_INT, peer, 0, 1, MPI_INT, window);
    expect_transfer(peer, bytes_of(1, MPI_INT));
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    MPI_Win_free(&window);
    return end();
}
