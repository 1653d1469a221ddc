// StarPU-MPI tasks on two ranks. Each task's name says which tasks it waits for. With an argument, the ranks are those
// of a communicator that reverses their order.
#include <starpu_mpi.h>
#include <unistd.h>

static void idle(void *buffers[], void *argument) {}

static struct starpu_codelet codelet = {.cpu_funcs = {idle}, .nbuffers = STARPU_VARIABLE_NBUFFERS};
static MPI_Comm comm;
static int rank;

/// The owner of the data that a task writes runs it, unless the task says otherwise.
#define SHARED_TASK(name, ...) starpu_mpi_task_insert(comm, &codelet, STARPU_NAME, name, __VA_ARGS__, 0)
#define OWN_TASK(name, ...) starpu_task_insert(&codelet, STARPU_NAME, name, __VA_ARGS__, 0)

static starpu_data_handle_t variable(void) {
    starpu_data_handle_t data;
    starpu_variable_data_register(&data, -1, 0, sizeof(int));
    return data;
}

static void send_to(int peer, int tag, starpu_data_handle_t data) {
    starpu_mpi_isend_detached(data, peer, tag, comm, NULL, NULL);
}

static void receive_from(int peer, int tag, starpu_data_handle_t data) {
    starpu_mpi_irecv_detached(data, peer, tag, comm, NULL, NULL);
}

static void with_implicit_transfers(starpu_data_handle_t x, starpu_data_handle_t y) {
    starpu_mpi_data_register_comm(x, 1, 0, comm);
    starpu_mpi_data_register_comm(y, 2, 1, comm);
    SHARED_TASK("a<", STARPU_W, x);
    SHARED_TASK("b<", STARPU_W, y);
    // x arrives before its receive, and StarPU has to buffer it.
    if (rank == 1) usleep(300000);
    SHARED_TASK("c<ab", STARPU_RW, y, STARPU_R, x);
    // x is in the cache.
    SHARED_TASK("d<ac", STARPU_RW, y, STARPU_R, x);
    SHARED_TASK("e<ad", STARPU_RW, x, STARPU_R, y);
    // The new x cannot arrive while c and d read the old one.
    SHARED_TASK("f<cde", STARPU_RW, y, STARPU_R, x);
    SHARED_TASK("g<f", STARPU_RW, x, STARPU_EXECUTE_ON_NODE, 1);
    // The result of g cannot come back until that of e has been sent.
    SHARED_TASK("h<eg", STARPU_RW, x);
}

/// Rank 1 sends back what it gets. Then it sends two results, which rank 0 receives in the opposite order.
static void with_explicit_transfers(starpu_data_handle_t *data) {
    if (rank == 0) {
        OWN_TASK("i<", STARPU_W, data[0]);
        send_to(1, 10, data[0]);
        receive_from(1, 10, data[1]);
        OWN_TASK("j<i", STARPU_R, data[1]);
        receive_from(1, 12, data[2]), receive_from(1, 11, data[3]);
        OWN_TASK("m<l", STARPU_R, data[2]);
        OWN_TASK("n<k", STARPU_R, data[3]);
    } else {
        receive_from(0, 10, data[0]);
        send_to(0, 10, data[0]);
        OWN_TASK("k<", STARPU_W, data[1]);
        OWN_TASK("l<", STARPU_W, data[2]);
        send_to(0, 11, data[1]), send_to(0, 12, data[2]);
    }
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    comm = MPI_COMM_WORLD;
    if (argc > 1) {
        // The handle of this one is likely to be used again.
        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        MPI_Comm_free(&comm);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
    }
    MPI_Comm_rank(comm, &rank);
    if (starpu_mpi_init_conf(&argc, &argv, 0, comm, NULL)) return 1;
    starpu_data_handle_t data[6];
    for (int nth = 0; nth < 6; nth++) data[nth] = variable();
    with_implicit_transfers(data[0], data[1]);
    with_explicit_transfers(data + 2);
    starpu_mpi_wait_for_all(comm);
    for (int nth = 0; nth < 6; nth++) starpu_data_unregister(data[nth]);
    starpu_mpi_shutdown();
    MPI_Finalize();
}
