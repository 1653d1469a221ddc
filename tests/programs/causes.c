// Three ranks. In each case one of them runs a function `slow_before_CASE` that the others then wait for, each case in
// another kind of call. That function prints "CASE RANK SECONDS". All ranks also run `common_work`, which is innocent.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define CASE(name)                                                  \
    __attribute__((noinline)) void slow_before_##name(void) {       \
        double start = MPI_Wtime();                                 \
        usleep(500000);                                             \
        printf("%s %d %f\n", #name, rank, MPI_Wtime() - start);     \
    }                                                               \
    static void name(void)
#define DELAY(name, late) (rank == (late) ? slow_before_##name() : (void)0)

static int rank, one, all[3], done, exposed;
static MPI_Request request;
static MPI_Win window;
static MPI_File file;
static MPI_Comm ring;

__attribute__((noinline)) void common_work(void) { usleep(50000); }

static void send_to_others(void) {
    for (int other = 0; other < 3; other++)
        if (other != rank) MPI_Send(&one, 1, MPI_INT, other, 0, WORLD);
}

static MPI_Group group_of(int count, int *ranks) {
    MPI_Group world, group;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, count, ranks, &group);
    return group;
}

CASE(chain) {
    DELAY(chain, 0);
    if (rank > 0) MPI_Recv(&one, 1, MPI_INT, rank - 1, 0, WORLD, IGNORE);
    if (rank < 2) MPI_Send(&one, 1, MPI_INT, rank + 1, 0, WORLD);
}

CASE(allreduce) { DELAY(allreduce, 1), MPI_Allreduce(&one, all, 1, MPI_INT, MPI_SUM, WORLD); }
CASE(scan) { DELAY(scan, 0), MPI_Scan(&one, all, 1, MPI_INT, MPI_SUM, WORLD); }
CASE(neighbours) { DELAY(neighbours, 2), MPI_Neighbor_allgather(&one, 1, MPI_INT, all, 1, MPI_INT, ring); }
CASE(creation) { DELAY(creation, 1), MPI_Comm_dup(WORLD, &(MPI_Comm){0}); }
CASE(file_open) { DELAY(file_open, 2), MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file); }

CASE(iallreduce) {
    DELAY(iallreduce, 2);
    MPI_Iallreduce(&one, all, 1, MPI_INT, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, IGNORE);
}

CASE(test) {
    if (rank == 1) return slow_before_test(), send_to_others();
    MPI_Irecv(&one, 1, MPI_INT, 1, 0, WORLD, &request);
    for (done = 0; !done;) MPI_Test(&request, &done, IGNORE);
}

CASE(probe) {
    if (rank == 2) return slow_before_probe(), send_to_others();
    MPI_Probe(2, 0, WORLD, IGNORE);
    MPI_Recv(&one, 1, MPI_INT, 2, 0, WORLD, IGNORE);
}

CASE(iprobe) {
    if (rank == 0) return slow_before_iprobe(), send_to_others();
    for (done = 0; !done;) MPI_Iprobe(0, 0, WORLD, &done, IGNORE);
    MPI_Irecv(&one, 1, MPI_INT, 0, 0, WORLD, &request);
    MPI_Wait(&request, IGNORE);
}

CASE(mprobe) {
    MPI_Message message;
    if (rank == 1) return slow_before_mprobe(), send_to_others();
    MPI_Mprobe(1, 0, WORLD, &message, IGNORE);
    MPI_Mrecv(&one, 1, MPI_INT, &message, IGNORE);
}

CASE(fence) {
    MPI_Win_fence(0, window);
    DELAY(fence, 0);
    MPI_Put(&one, 1, MPI_INT, (rank + 1) % 3, 0, 1, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

CASE(post) {
    DELAY(post, 0);
    if (rank == 0) return (void)(MPI_Win_post(group_of(2, (int[]){1, 2}), 0, window), MPI_Win_wait(window));
    MPI_Win_start(group_of(1, (int[]){0}), 0, window);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_complete(window);
}

CASE(complete) {
    if (rank != 0) return (void)(MPI_Win_post(group_of(1, (int[]){0}), 0, window), MPI_Win_wait(window));
    MPI_Win_start(group_of(2, (int[]){1, 2}), 0, window);
    slow_before_complete();
    MPI_Win_complete(window);
}

CASE(lock) {
    if (rank != 1) MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Put(&one, 1, MPI_INT, 1, 0, 1, MPI_INT, window);
    if (rank == 1) MPI_Win_flush(1, window), MPI_Barrier(WORLD), slow_before_lock();
    MPI_Win_unlock(1, window);
}

int main(int argc, char **argv) {
    void (*cases[])(void) = {chain, allreduce, scan,   neighbours, creation, file_open, iallreduce, test,
                             probe, iprobe,    mprobe, fence,      post,     complete,  lock};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Cart_create(WORLD, 1, (int[]){3}, (int[]){1}, 0, &ring);
    MPI_Win_create(&exposed, sizeof exposed, sizeof exposed, MPI_INFO_NULL, WORLD, &window);
    for (size_t nth = 0; nth < sizeof cases / sizeof *cases; nth++) common_work(), MPI_Barrier(WORLD), cases[nth]();
    MPI_File_close(&file);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
