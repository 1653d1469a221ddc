// Makes an MPI call from a library that it loads after MPI has started, and one that it looks up.
#include <dlfcn.h>
#include <mpi.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    ((void (*)(void))dlsym(dlopen("./later.so", RTLD_NOW), "later"))();
    return ((int (*)(void))dlsym(RTLD_DEFAULT, "MPI_Finalize"))();
}
