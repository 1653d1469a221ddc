// Waits between its call of MPI_Barrier and the library's code, until there is a file called "stop". Any thread can be
// stopped there, in the PLT for example. The library needs -O2, which makes the second call a jump.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#ifdef LIBRARY
int MPI_Barrier(MPI_Comm comm) {
    puts("ready"), fflush(stdout);
    while (access("stop", F_OK)) usleep(1000);
    return PMPI_Barrier(comm);
}
#else
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
#endif
