// Plays ping-pong, and for the middle third keeps the recorder from running.
// usage: overflow CALLS RECORDER
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    int rank, value = 0, recorder = atoi(argv[2]), calls = atoi(argv[1]);
    
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int call = 0; call < calls; call++) {
        if (rank == 0 && call == calls / 3) kill(recorder, SIGSTOP);
        if (rank == 0 && call == calls / 3 * 2) kill(recorder, SIGCONT);
        if ((call + rank) % 2)
            MPI_Recv(&value, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(&value, call % 3 == 0, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
