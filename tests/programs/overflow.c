// Plays ping-pong, and stops the recorder for the middle third of the calls, or for SECONDS if that is given.
// usage: overflow CALLS RECORDER [SECONDS]
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/// The other threads of a process run on until its first thread has taken the signal.
static void stop(int recorder) {
    char path[32], state = 0;
    sprintf(path, "/proc/%d/stat", recorder);
    kill(recorder, SIGSTOP);
    for (FILE *file; state != 'T' && (file = fopen(path, "r")); fclose(file), usleep(1000)) fscanf(file, "%*d %*s %c", &state);
}

/// A fork waits for the recorder, so the child stops the recorder after the fork.
static void stop_for_a_while(int recorder, int seconds) {
    int stopped[2];
    pipe(stopped);
    if (!fork()) usleep(100000), stop(recorder), write(stopped[1], "", 1), sleep(seconds), _exit(kill(recorder, SIGCONT));
    read(stopped[0], &(char){0}, 1);
}

int main(int argc, char **argv) {
    int rank, value = 0, recorder = atoi(argv[2]), calls = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int call = 0; call < calls; call++) {
        if (rank == 0 && call == calls / 3 && argc > 3) stop_for_a_while(recorder, atoi(argv[3]));
        if (rank == 0 && call == calls / 3 && argc == 3) stop(recorder);
        if (rank == 0 && call == calls / 3 * 2) kill(recorder, SIGCONT);
        if ((call + rank) % 2)
            MPI_Recv(&value, 1, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(&value, call % 3 == 0, MPI_INT, rank ^ 1, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
