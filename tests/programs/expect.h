// Lets a test program write down, from its own MPI queries, what its trace must contain. Each rank writes expected.RANK
// in the working folder, in the format of the harness's `Archive::transcript`.
#pragma once
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))

static int rank, size;
static MPI_Group everyone;
static FILE *expected;

static inline void open_expected(void) {
    char name[32];
    MPI_Group_rank(everyone, &rank);
    MPI_Group_size(everyone, &size);
    snprintf(name, sizeof name, "expected.%d", rank);
    expected = fopen(name, "w");
}

static inline void begin(int thread_level) {
    int provided;
    MPI_Init_thread(NULL, NULL, thread_level, &provided);
    CHECK(provided >= thread_level);
    MPI_Comm_group(WORLD, &everyone);
    open_expected();
}

static inline int end(void) {
    fclose(expected);
    return MPI_Finalize();
}

static inline int is_inter(MPI_Comm comm) {
    int flag;
    MPI_Comm_test_inter(comm, &flag);
    return flag;
}

static inline int rank_in(MPI_Comm comm) {
    int own;
    MPI_Comm_rank(comm, &own);
    return own;
}

static inline int peers_in(MPI_Comm comm) {
    int count;
    is_inter(comm) ? MPI_Comm_remote_size(comm, &count) : MPI_Comm_size(comm, &count);
    return count;
}

static inline long bytes_of(long count, MPI_Datatype type) {
    MPI_Count bytes;
    MPI_Type_size_x(type, &bytes);
    return count * bytes;
}

/// The world ranks of the communicator's own group, or of the group that its calls address.
static inline void write_group(MPI_Comm comm, int remote) {
    MPI_Group group;
    int count, in_world;
    remote ? MPI_Comm_remote_group(comm, &group) : MPI_Comm_group(comm, &group);
    MPI_Group_size(group, &count);
    for (int at = 0; at < count; at++) {
        MPI_Group_translate_ranks(group, 1, &at, everyone, &in_world);
        fprintf(expected, at ? ",%d" : "%d", in_world);
    }
    MPI_Group_free(&group);
}

static inline void write_comm(const char *what, MPI_Comm comm) {
    fprintf(expected, "%s [", what);
    write_group(comm, 0);
    if (is_inter(comm)) {
        fputc('|', expected);
        write_group(comm, 1);
    }
    fputc(']', expected);
}

static inline void expect_created(MPI_Comm comm) {
    if (comm == MPI_COMM_NULL) return;
    write_comm("create", comm);
    fputc('\n', expected);
}

/// Sends and receives are each listed in the order in which they are posted.
static inline void expect_message(const char *what, MPI_Comm comm, int peer, int tag, long bytes) {
    flockfile(expected);
    write_comm(what, comm);
    fprintf(expected, " peer=%d tag=%d bytes=%ld\n", peer, tag, bytes);
    funlockfile(expected);
}

#define expect_send(...) expect_message("send", __VA_ARGS__)
#define expect_recv(...) expect_message("recv", __VA_ARGS__)

static inline void expect_status(MPI_Comm comm, MPI_Status *status) {
    MPI_Count bytes;
    MPI_Get_elements_x(status, MPI_BYTE, &bytes);
    expect_recv(comm, status->MPI_SOURCE, status->MPI_TAG, bytes);
}

#define expect_transfer(peer, bytes) fprintf(expected, "access peer=%d bytes=%ld\n", peer, bytes)
#define expect_io(bytes) fprintf(expected, "access bytes=%ld\n", (long)(bytes))

#define NO_ROOT (-100)

static inline void expect_collective(const char *operation, MPI_Comm comm, int root, long sent, long received) {
    write_comm("collective", comm);
    fprintf(expected, " %s root=", operation);
    if (root >= 0)
        fprintf(expected, "%d", root);
    else
        fputs(root == NO_ROOT ? "NONE" : root == MPI_ROOT ? "SELF" : "THIS_GROUP", expected);
    fprintf(expected, " sent=%ld received=%ld\n", sent, received);
}

static inline void barrier(MPI_Comm comm) {
    MPI_Barrier(comm);
    expect_collective("BARRIER", comm, NO_ROOT, 0, 0);
}

/// Sends a message to each peer, and so shows every rank of the communicator in the trace.
static inline void exercise(MPI_Comm comm) {
    if (comm == MPI_COMM_NULL) return;
    int peers = peers_in(comm), out = 0, in;
    MPI_Request requests[64];
    for (int peer = 0; peer < peers; peer++) {
        MPI_Isend(&out, 1, MPI_INT, peer, 77, comm, &requests[peer]);
        expect_send(comm, peer, 77, sizeof out);
    }
    for (int peer = 0; peer < peers; peer++) {
        MPI_Recv(&in, 1, MPI_INT, peer, 77, comm, MPI_STATUS_IGNORE);
        expect_recv(comm, peer, 77, sizeof in);
    }
    MPI_Waitall(peers, requests, MPI_STATUSES_IGNORE);
    barrier(comm);
}
