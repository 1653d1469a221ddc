// Computes and communicates until there is a file called "stop". Each rank then prints the longest time for which it
// did not run while it computed, in milliseconds.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    double longest = 0;
    MPI_Init(&argc, &argv);
    fclose(fopen("ready", "w"));
    for (int stop = 0; !stop;) {
        for (double last = MPI_Wtime(), end = last + 0.1, now; last < end; last = now)
            if ((now = MPI_Wtime()) - last > longest) longest = now - last;
        stop = !access("stop", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    printf("%f\n", 1e3 * longest);
    return MPI_Finalize();
}
