// One slow use of files, by the name in the first argument.
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define KEEP __attribute__((noinline))
#define FOR_SECONDS(seconds) for (double end = MPI_Wtime() + seconds; MPI_Wtime() < end;)

KEEP void log_each_value(int rank) {
    int file = open(rank ? "log.1" : "log.0", O_WRONLY | O_CREAT | O_TRUNC, 0666);
    FOR_SECONDS(1) for (int nth = 0; nth < 100; nth++) write(file, &nth, sizeof nth);
    close(file);
}

KEEP void reopen_table(void) {
    FOR_SECONDS(1) close(open("app", O_RDONLY));
}

KEEP void write_checkpoint(void) {
    static char all[32 << 20];
    int file = open("checkpoint", O_WRONLY | O_CREAT, 0666);
    FOR_SECONDS(1) pwrite(file, all, sizeof all, 0);
    close(file);
}

int main(int count, char **arguments) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(arguments[1], "writes")) log_each_value(rank);
    if (!strcmp(arguments[1], "opens")) reopen_table();
    if (!strcmp(arguments[1], "one") && rank == 0) write_checkpoint();
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
