// For AddressSanitizer, whose leak check needs `ptrace`. With an argument it leaks.
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static void *idle(void *unused) { return pause(), unused; }

int main(int argc, char **argv) {
    int major, minor;
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    for (int block = 0; argc > 1 && block < 10; block++) *(volatile char *)malloc(100) = 0;
    return MPI_Get_version(&major, &minor);
}
