// One message of each predefined datatype, and of each constructor's.
#include "expect.h"

static char out[1 << 16], in[1 << 16];

static void pass(int count, MPI_Datatype type) {
    MPI_Sendrecv(out, count, type, rank ^ 1, 0, in, count, type, rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
    expect_send(WORLD, rank ^ 1, 0, bytes_of(count, type));
    expect_recv(WORLD, rank ^ 1, 0, bytes_of(count, type));
}

static void pass_and_free(MPI_Datatype type) {
    MPI_Type_commit(&type);
    pass(3, type);
    MPI_Type_free(&type);
}

static void derived(void) {
    MPI_Datatype type, inner, kept[40];
    int lengths[] = {2, 1, 3}, places[] = {0, 4, 8};
    MPI_Aint offsets[] = {0, 64, 256};
    MPI_Type_contiguous(5, MPI_SHORT, &type), pass_and_free(type);
    MPI_Type_contiguous(0, MPI_INT, &type), pass_and_free(type);
    MPI_Type_create_hvector(3, 2, 40, MPI_DOUBLE, &type), pass_and_free(type);
    MPI_Type_indexed(3, lengths, places, MPI_FLOAT, &type), pass_and_free(type);
    MPI_Type_create_hindexed(3, lengths, offsets, MPI_LONG, &type), pass_and_free(type);
    MPI_Type_create_indexed_block(3, 2, places, MPI_INT, &type), pass_and_free(type);
    MPI_Type_create_hindexed_block(3, 2, offsets, MPI_CHAR, &type), pass_and_free(type);
    MPI_Type_create_subarray(2, (int[]){6, 8}, lengths, (int[]){1, 2}, MPI_ORDER_C, MPI_INT, &type),
        pass_and_free(type);
    MPI_Type_create_darray(2, 1, 1, (int[]){11}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){2}, (int[]){2}, MPI_ORDER_C,
                           MPI_INT, &type);
    pass_and_free(type);
    MPI_Type_create_resized(MPI_DOUBLE, 0, 24, &type), pass_and_free(type);
    MPI_Type_dup(MPI_DOUBLE_INT, &type), pass_and_free(type);
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type), pass(2, type);

    MPI_Type_vector(3, 2, 4, MPI_INT, &inner);
    MPI_Type_create_struct(3, lengths, offsets, (MPI_Datatype[]){MPI_CHAR, inner, MPI_DOUBLE}, &type);
    MPI_Type_free(&inner);
    pass_and_free(type);

    for (int at = 0; at < 40; at++) {
        MPI_Type_contiguous(at + 1, MPI_CHAR, &kept[at]), MPI_Type_commit(&kept[at]);
        pass(1, kept[at]);
    }
    // The datatype is freed while its request is still active.
    MPI_Request request;
    MPI_Send_init(out, 2, kept[39], rank ^ 1, 1, WORLD, &request);
    MPI_Type_free(&kept[39]);
    MPI_Type_contiguous(7, MPI_INT, &type);
    MPI_Start(&request), expect_send(WORLD, rank ^ 1, 1, 80);
    MPI_Recv(in, 100, MPI_CHAR, rank ^ 1, 1, WORLD, MPI_STATUS_IGNORE), expect_recv(WORLD, rank ^ 1, 1, 80);
    MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request);
}

#if MPI_VERSION >= 4
static void large_counts(void) {
    MPI_Count count = (1ll << 31) + 5, counts[] = {3, 3};
    MPI_Aint places[] = {0, 3};
    MPI_Status status;
    char *buffer = calloc(count, 1);
    if (rank == 0) MPI_Send_c(buffer, count, MPI_BYTE, 1, 2, WORLD), expect_send(WORLD, 1, 2, count);
    if (rank == 1) MPI_Recv_c(buffer, count, MPI_BYTE, 0, 2, WORLD, &status), expect_recv(WORLD, 0, 2, count);
    MPI_Alltoallv_c(out, counts, places, MPI_INT, in, counts, places, MPI_INT, WORLD);
    expect_collective("ALLTOALLV", WORLD, NO_ROOT, 24, 24);
}
#endif

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Datatype predefined[] = {
        MPI_CHAR,
        MPI_SIGNED_CHAR,
        MPI_UNSIGNED_CHAR,
        MPI_BYTE,
        MPI_PACKED,
        MPI_WCHAR,
        MPI_SHORT,
        MPI_UNSIGNED_SHORT,
        MPI_INT,
        MPI_UNSIGNED,
        MPI_LONG,
        MPI_UNSIGNED_LONG,
        MPI_LONG_LONG,
        MPI_UNSIGNED_LONG_LONG,
        MPI_FLOAT,
        MPI_DOUBLE,
        MPI_LONG_DOUBLE,
        MPI_C_BOOL,
        MPI_INT8_T,
        MPI_INT16_T,
        MPI_INT32_T,
        MPI_INT64_T,
        MPI_UINT8_T,
        MPI_UINT16_T,
        MPI_UINT32_T,
        MPI_UINT64_T,
        MPI_AINT,
        MPI_COUNT,
        MPI_OFFSET,
        MPI_C_FLOAT_COMPLEX,
        MPI_C_DOUBLE_COMPLEX,
        MPI_C_LONG_DOUBLE_COMPLEX,
        MPI_CXX_BOOL,
        MPI_CXX_FLOAT_COMPLEX,
        MPI_CXX_DOUBLE_COMPLEX,
        MPI_CXX_LONG_DOUBLE_COMPLEX,
        MPI_FLOAT_INT,
        MPI_DOUBLE_INT,
        MPI_LONG_INT,
        MPI_2INT,
        MPI_SHORT_INT,
        MPI_LONG_DOUBLE_INT,
        MPI_INTEGER,
        MPI_REAL,
        MPI_DOUBLE_PRECISION,
        MPI_COMPLEX,
        MPI_DOUBLE_COMPLEX,
        MPI_LOGICAL,
        MPI_CHARACTER,
        MPI_2REAL,
        MPI_2DOUBLE_PRECISION,
        MPI_2INTEGER,
        MPI_INTEGER1,
        MPI_INTEGER2,
        MPI_INTEGER4,
        MPI_INTEGER8,
        MPI_REAL4,
        MPI_REAL8,
        MPI_REAL16,
        MPI_COMPLEX8,
        MPI_COMPLEX16,
        MPI_COMPLEX32,
    };
    for (unsigned at = 0; at < sizeof predefined / sizeof *predefined; at++)
        if (predefined[at] != MPI_DATATYPE_NULL && bytes_of(1, predefined[at])) pass(3, predefined[at]);
    derived();
#if MPI_VERSION >= 4
    large_counts();
#endif
    return end();
}
