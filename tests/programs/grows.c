// Touches 64 MiB after 0.4 s, and frees them after another 0.4 s.
#include <mpi.h>
#include <sys/mman.h>
#include <unistd.h>

#define BYTES (64 << 20)

int main(void) {
    MPI_Init(0, 0);
    usleep(400000);
    void *memory = mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    usleep(400000);
    munmap(memory, BYTES);
    usleep(400000);
    return MPI_Finalize();
}
