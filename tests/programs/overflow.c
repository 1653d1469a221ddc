// Plays ping-pong, and stops the recorder for the middle third of the calls, or for SECONDS if that is given.
// usage: overflow CALLS RECORDER [SECONDS]
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/// A fork waits for the recorder, so the child stops the recorder after the fork.
static void stop_for_a_while(int recorder, int seconds) {
    int stopped[2];
    pipe(stopped);
    if (!fork()) usleep(100000), kill(recorder, SIGSTOP), write(stopped[1], "", 1), sleep(seconds), _exit(kill(recorder, SIGCONT));
    read(stopped[0], &(char){0}, 1);
}

int main(int argc, char **argv) {
    int rank, value = 0, recorder = atoi(argv[2]), calls = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int call = 0; call < calls; call++) {
        if (rank == 0 && call == calls / 3 && argc > 3) stop_for_a_while(recorder, atoi(argv[3]));
        if (rank == 0 && call == calls / 3 && argc == 3) kill(recorder, SIGSTOP);
        if (rank == 0 && call == calls / 3 * 2) kill(recorder, SIGCONT);
        if ((call + rank) % 2)
            MPI_Recv(&value, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(&value, call % 3 == 0, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
