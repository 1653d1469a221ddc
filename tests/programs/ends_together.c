// MPICH 4.0 on UCX's TCP hangs if a rank gets through MPI_Finalize before another has entered it. Linked with
// -Wl,--wrap=MPI_Finalize, this has them meet first, outside MPI.
#include <fcntl.h>
#include <mpi.h>
#include <unistd.h>

int __real_MPI_Finalize(void);

int __wrap_MPI_Finalize(void) {
    int size, file = open("arrivals", O_WRONLY | O_CREAT | O_APPEND, 0644);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (write(file, "", 1) != 1) return 1;
    off_t all = (lseek(file, 0, SEEK_CUR) + size - 1) / size * size;
    while (lseek(file, 0, SEEK_END) < all) usleep(1000);
    return __real_MPI_Finalize();
}
