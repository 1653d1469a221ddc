// Polls in a tight loop, then with work between the polls, then with two functions by turns. Counts its tests.
// usage: polls SECONDS
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static void work(double seconds) {
    for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;) continue;
}

int main(int argc, char **argv) {
    int flag, value, index;
    long tests = 0;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, &request);
    for (double end = MPI_Wtime() + atof(argv[1]); MPI_Wtime() < end; tests++)
        MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
    for (int at = 0; at < 20; at++) work(0.002), MPI_Testany(1, &request, &index, &flag, MPI_STATUS_IGNORE);
    work(0.002);
    for (int at = 0; at < 1000; at++) {
        MPI_Iprobe(0, 1, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
        MPI_Testall(1, &request, &flag, MPI_STATUSES_IGNORE);
    }
    MPI_Send(&index, 1, MPI_INT, 0, 0, MPI_COMM_SELF);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    // These are still folded in the probe when the process ends.
    for (int at = 0; at < 7; at++) MPI_Improbe(0, 1, MPI_COMM_SELF, &flag, &(MPI_Message){0}, MPI_STATUS_IGNORE);
    FILE *count = fopen("tests", "w");
    fprintf(count, "%ld", tests);
}
