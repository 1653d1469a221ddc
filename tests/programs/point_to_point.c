// Send modes, requests, probes and errors, between two ranks.
#include "completion.h"

enum { MANY = 700 };
static int out[MANY + 8], in[MANY][8], peer;

static void modes(void) {
    static char attached[4096];
    int (*blocking[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend, MPI_Bsend,
                                                                              MPI_Rsend};
    int (*requesting[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
        MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend, MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    MPI_Buffer_attach(attached, sizeof attached);
    for (int mode = 0; mode < 12; mode++) {
        MPI_Request requests[] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Irecv(in, 100, MPI_INT, peer, mode, WORLD, &requests[0]), expect_recv(WORLD, peer, mode, mode * 4);
        barrier(WORLD);
        if (mode < 4) blocking[mode](out, mode, MPI_INT, peer, mode, WORLD);
        if (mode >= 4) requesting[mode - 4](out, mode, MPI_INT, peer, mode, WORLD, &requests[1]);
        if (mode >= 8) MPI_Start(&requests[1]);
        expect_send(WORLD, peer, mode, mode * 4);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (mode >= 8) MPI_Request_free(&requests[1]);
    }
}

static void long_arrays(void) {
    static MPI_Request requests[2 * MANY];
    for (int way = 0; way < 2 * WAYS_TO_COMPLETE; way++) {
        for (int at = 0; at < MANY; at++) {
            MPI_Irecv(in[at], 8, MPI_INT, peer, at % 5, WORLD, &requests[2 * at]);
            MPI_Isend(out, at % 7, MPI_INT, peer, at % 5, WORLD, &requests[2 * at + 1]);
            expect_recv(WORLD, peer, at % 5, at % 7 * 4), expect_send(WORLD, peer, at % 5, at % 7 * 4);
        }
        complete(way / 2, way % 2, 2 * MANY, requests);
    }
}

static void persistent(void) {
    MPI_Request requests[2];
    MPI_Recv_init(in, 8, MPI_INT, peer, 1, WORLD, &requests[0]);
    MPI_Send_init(out, 3, MPI_INT, peer, 1, WORLD, &requests[1]);
    for (int way = 0; way < WAYS_TO_COMPLETE; way++) {
        MPI_Startall(2, requests), expect_recv(WORLD, peer, 1, 12), expect_send(WORLD, peer, 1, 12);
        complete(way, way % 2, 2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void cancelled_and_freed(void) {
    MPI_Request request;
    MPI_Status status;
    for (int ignore = 0; ignore < 2; ignore++) {
        MPI_Irecv(in, 8, MPI_INT, peer, 2, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, ignore ? MPI_STATUS_IGNORE : &status);
    }
    barrier(WORLD);
    MPI_Isend(out, 5, MPI_INT, peer, 2, WORLD, &request), expect_send(WORLD, peer, 2, 20);
    MPI_Request_free(&request);
    MPI_Recv(in, 8, MPI_INT, peer, 2, WORLD, &status), expect_status(WORLD, &status);
}

static void probes(void) {
    MPI_Request requests[4];
    MPI_Message first, second;
    MPI_Status status;
    int flag = 0;
    for (int at = 0; at < 3; at++)
        MPI_Isend(out, at + 1, MPI_INT, peer, 3, WORLD, &requests[at]), expect_send(WORLD, peer, 3, 4 * at + 4);
    MPI_Probe(peer, 3, WORLD, &status);
    MPI_Mprobe(peer, 3, WORLD, &first, &status), expect_status(WORLD, &status);
    while (!flag) MPI_Improbe(peer, MPI_ANY_TAG, WORLD, &flag, &second, MPI_STATUS_IGNORE);
    expect_recv(WORLD, peer, 3, 8);
    MPI_Recv(in[0], 8, MPI_INT, peer, 3, WORLD, &status), expect_status(WORLD, &status);
    MPI_Imrecv(in[1], 8, MPI_INT, &second, &requests[3]);
    MPI_Mrecv(in[2], 8, MPI_INT, &first, MPI_STATUS_IGNORE);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void without_messages(void) {
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Sendrecv(out, 1, MPI_INT, MPI_PROC_NULL, 0, in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Isend(out, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 1, MPI_INT, &message, MPI_STATUS_IGNORE);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Send(out, -1, MPI_INT, peer, 4, WORLD));
    CHECK(MPI_Send(out, 1, MPI_DATATYPE_NULL, peer, 4, WORLD));
    CHECK(MPI_Isend(out, 1, MPI_INT, size, 4, WORLD, requests));
    CHECK(MPI_Recv(in, -1, MPI_INT, peer, 4, WORLD, MPI_STATUS_IGNORE));
    CHECK(MPI_Bcast(in, 1, MPI_INT, size, WORLD));
}

/// Each rank's two truncated messages have no records, and the next one is still paired rightly.
static void truncated(void) {
    MPI_Request requests[4];
    for (int at = 0; at < 3; at++) MPI_Isend(out, 4 + at, MPI_INT, peer, 4, WORLD, &requests[at]);
    CHECK(MPI_Recv(in, 1, MPI_INT, peer, 4, WORLD, MPI_STATUS_IGNORE));
    MPI_Irecv(in, 1, MPI_INT, peer, 4, WORLD, &requests[3]);
    CHECK(MPI_Wait(&requests[3], MPI_STATUS_IGNORE));
    MPI_Recv(in, 8, MPI_INT, peer, 4, WORLD, MPI_STATUS_IGNORE);
    expect_send(WORLD, peer, 4, 24), expect_recv(WORLD, peer, 4, 24);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    peer = rank ^ 1;
    modes(), long_arrays(), persistent(), cancelled_and_freed(), probes(), without_messages();
    MPI_Sendrecv_replace(in, 6, MPI_INT, peer, 4, peer, 4, WORLD, MPI_STATUS_IGNORE);
    expect_send(WORLD, peer, 4, 24), expect_recv(WORLD, peer, 4, 24);
#if MPI_VERSION >= 4
    MPI_Request request;
    MPI_Isendrecv(out, 2, MPI_INT, peer, 5, in, 8, MPI_INT, peer, 5, WORLD, &request);
    MPI_Wait(&request, &(MPI_Status){0});
    expect_send(WORLD, peer, 5, 8), expect_recv(WORLD, peer, 5, 8);
#endif
    if (argc > 1) truncated();
    return end();
}
