// Has rtrace attach at an awkward moment. usage: early init|broadcasts|communicators
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void await_file(const char *name) {
    while (access(name, F_OK)) usleep(1000);
}

int main(int argc, char **argv) {
    int rank, stop = 0, data[8];
    MPI_Comm comm = MPI_COMM_WORLD;
    // Rank 0 is inside MPI_Init until the other one joins it.
    if (!strcmp(argv[1], "init") && atoi(getenv("PMIX_RANK") ?: getenv("PMI_RANK"))) {
        usleep(500000);
        puts("ready"), fflush(stdout);
        await_file("go");
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(comm, &rank);
    for (int nth = 0; !strcmp(argv[1], "communicators") && nth < 40000; nth++) {
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        MPI_Comm_set_name(comm, "a name that takes up a good deal of room in the spool");
    }
    if (!strcmp(argv[1], "init")) {
        MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
        MPI_Sendrecv_replace(data, 3, MPI_INT, rank, 0, rank, 0, comm, MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    } else if (rank == 0) {
        puts("ready"), fflush(stdout);
    }
    // With a further argument the broadcasts differ in size.
    for (int step = 0; strcmp(argv[1], "init") && !stop; step++, stop = data[0]) {
        if (rank == 0) usleep(2000), data[0] = !access("stop", F_OK);
        MPI_Bcast(data, argc > 2 ? 1 + step % 7 : 1, MPI_INT, 0, comm);
    }
    if (rank == 0) puts("all was right");
    return MPI_Finalize();
}
