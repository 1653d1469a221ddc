// Writes a file and reads it back, past its end too.
#include <mpi.h>
#include <stddef.h>

int main(void) {
    int rank, data[100] = {0};
    MPI_File file;
    MPI_Status status;
    MPI_Request request;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_File_open(MPI_COMM_WORLD, "data é.bin", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * 40, data, 10, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_iwrite_at(file, rank * 40, data, 2, MPI_INT, &request);
    MPI_Wait(&request, &status);
    MPI_File_sync(file);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_File_read(file, data, 100, MPI_INT, &status);
    MPI_File_read_at_all_begin(file, 0, data, 3, MPI_INT);
    MPI_File_read_at_all_end(file, data, &status);
    MPI_File_close(&file);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) MPI_File_delete("data é.bin", MPI_INFO_NULL);
    return MPI_Finalize();
}
