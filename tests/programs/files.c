// Writes a file and reads it back, past its end too.
#include "expect.h"

static void expect_result(MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_INT, &count);
    expect_io(bytes_of(count, MPI_INT));
}

int main(void) {
    int data[100] = {0};
    MPI_File file;
    MPI_Status status;
    MPI_Request request;
    begin(MPI_THREAD_SINGLE);
    MPI_File_open(WORLD, "data é.bin", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * 40, data, 10, MPI_INT, MPI_STATUS_IGNORE), expect_io(bytes_of(10, MPI_INT));
    MPI_File_iwrite_at(file, rank * 40, data, 2, MPI_INT, &request);
    MPI_Wait(&request, &status), expect_io(bytes_of(2, MPI_INT));
    MPI_File_sync(file), expect_io(0);
    barrier(WORLD);
    MPI_File_read(file, data, 100, MPI_INT, &status), expect_result(&status);
    MPI_File_read_at_all_begin(file, 0, data, 3, MPI_INT);
    MPI_File_read_at_all_end(file, data, &status), expect_result(&status);
    MPI_File_close(&file);
    barrier(WORLD);
    if (rank == 0) MPI_File_delete("data é.bin", MPI_INFO_NULL);
    return end();
}
