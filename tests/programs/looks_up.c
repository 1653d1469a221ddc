// Has no link to MPI, and takes each function from the library that its argument names, as Julia's MPI.jl does.
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#define CALL(name, ...) ((__typeof__(&name))dlsym(library, #name))(__VA_ARGS__)

int main(int argc, char **argv) {
    int rank, value = 0;
    void *library = dlopen(argv[1], RTLD_LAZY | (argc > 2 ? RTLD_GLOBAL : RTLD_LOCAL));
    __typeof__(&MPI_Send) send = dlsym(library, "MPI_Send");
#ifdef OPEN_MPI
    MPI_Comm world = dlsym(library, "ompi_mpi_comm_world");
    MPI_Datatype type = dlsym(library, "ompi_mpi_int");
#else
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype type = MPI_INT;
#endif
    CALL(MPI_Init, 0, 0);
    CALL(MPI_Comm_rank, world, &rank);
    if (rank == 0) send(&value, 1, type, 1, 0, world);
    if (rank == 1) CALL(MPI_Recv, &value, 1, type, 0, 0, world, MPI_STATUS_IGNORE);
    // RTLD_NEXT must search from the program, not from a preloaded library.
    Dl_info next;
    int is_found = dladdr(dlsym(RTLD_NEXT, "puts"), &next);
    if (rank == 0) printf("%d %s\n", is_found, dlerror() ?: next.dli_sname);
    return CALL(MPI_Finalize);
}
