// Two ranks spawn a world of two, merge with it, and meet it again through a published port.
#include <mpi.h>
#include <stdio.h>

/// Rank r of one side sends r + `count` ints to rank r of the other, which prints what it got.
static void talk(MPI_Comm comm, int count) {
    int rank, bytes, out[16] = {0}, in[16];
    MPI_Status status;
    MPI_Comm_rank(comm, &rank);
    MPI_Sendrecv(out, rank + count, MPI_INT, rank, count, in, 16, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    printf("peer=%d tag=%d bytes=%d\n", status.MPI_SOURCE, status.MPI_TAG, bytes);
}

static void connect_through_port(int is_child, int rank, MPI_Comm everyone) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm connected;
    if (!is_child && rank == 0) MPI_Open_port(MPI_INFO_NULL, port), MPI_Publish_name("ocean", MPI_INFO_NULL, port);
    MPI_Barrier(everyone);
    if (is_child && rank == 0) MPI_Lookup_name("ocean", MPI_INFO_NULL, port);
    (is_child ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &connected);
    talk(connected, 5 + is_child);
    if (!is_child && rank == 0) MPI_Unpublish_name("ocean", MPI_INFO_NULL, port), MPI_Close_port(port);
    MPI_Comm_disconnect(&connected);
}

int main(int argc, char **argv) {
    MPI_Comm parent, inter, merged;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&parent);
    int is_child = parent != MPI_COMM_NULL;
    inter = parent;
    if (!is_child)
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter, MPI_ERRCODES_IGNORE);
    talk(inter, 1 + is_child);

    MPI_Intercomm_merge(inter, !is_child, &merged);
    MPI_Bcast(&argc, 1, MPI_INT, 2, merged);
    connect_through_port(is_child, rank, merged);
    MPI_Comm_free(&merged), MPI_Comm_disconnect(&inter);
    return MPI_Finalize();
}
