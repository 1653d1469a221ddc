// Three threads of each of two ranks make communicators and exchange messages at once.
#include <pthread.h>

#include "completion.h"

enum { THREADS = 3, ROUNDS = 30 };
static MPI_Comm bases[THREADS];

static void *work(void *argument) {
    int tag = (MPI_Comm *)argument - bases, out[64] = {0}, in[64];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Comm comm = WORLD;
        MPI_Request requests[2];
        if (round % 10 == 0) MPI_Comm_split(bases[tag], 0, tag % 2 ? rank : -rank, &comm);
        int peer = rank_in(comm) ^ 1;
        MPI_Irecv(in, 64, MPI_INT, round % 2 ? peer : MPI_ANY_SOURCE, tag, comm, &requests[0]);
        MPI_Isend(out, round + tag, MPI_INT, peer, tag, comm, &requests[1]);
        complete(round % WAYS_TO_COMPLETE, round % 3, 2, requests);
        flockfile(expected);
        if (comm != WORLD) expect_created(comm);
        expect_recv(comm, peer, tag, 4 * (round + tag)), expect_send(comm, peer, tag, 4 * (round + tag));
        funlockfile(expected);
        if (comm != WORLD) MPI_Comm_free(&comm);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    begin(MPI_THREAD_MULTIPLE);
    for (int at = 0; at < THREADS; at++) MPI_Comm_dup(WORLD, &bases[at]), expect_created(bases[at]);
    for (int at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, work, &bases[at]);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    return end();
}
