// Rank 0 receives from anyone, and never asks from whom. All messages look alike, so only the library knows.
// With an argument, two threads of rank 0 do so at once, each for its own tag.
#include <pthread.h>

#include "expect.h"

enum { EACH = 40, WAYS = 5 };

static int threads;

static void *receive_all(void *argument) {
    int tag = *(int *)argument, sender, unused = 0;
    MPI_Request request;
    MPI_Message message;
    for (int at = 0; at < EACH * (size - 1); at++) {
        // No sender has moved on to another tag by then.
        int way = at % WAYS, wanted = threads == 1 && at < EACH ? MPI_ANY_TAG : tag;
        if (way == 0) MPI_Recv(&sender, 1, MPI_INT, MPI_ANY_SOURCE, wanted, WORLD, MPI_STATUS_IGNORE);
        if (way == 1)
            MPI_Sendrecv(&unused, 1, MPI_INT, MPI_PROC_NULL, 0, &sender, 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD,
                         MPI_STATUS_IGNORE);
        if (way == 2)
            MPI_Sendrecv_replace(&sender, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_ANY_SOURCE, tag, WORLD, MPI_STATUS_IGNORE);
        if (way == 3)
            MPI_Irecv(&sender, 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (way == 4)
            MPI_Mprobe(MPI_ANY_SOURCE, wanted, WORLD, &message, MPI_STATUS_IGNORE),
                MPI_Mrecv(&sender, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        expect_recv(WORLD, sender, tag, 4);
    }
    return NULL;
}

/// A Sendrecv that really sends frees two requests.
static void receive_while_sending(void) {
    static int large[100000];
    int sender;
    for (int peer = 1; peer < size; peer++) {
        if (rank == 0) {
            MPI_Sendrecv(large, 100000, MPI_INT, peer, 8, &sender, 1, MPI_INT, MPI_ANY_SOURCE, 9, WORLD,
                         MPI_STATUS_IGNORE);
            expect_send(WORLD, peer, 8, sizeof large), expect_recv(WORLD, sender, 9, 4);
        } else if (rank == peer) {
            MPI_Send(&rank, 1, MPI_INT, 0, 9, WORLD), expect_send(WORLD, 0, 9, 4);
            MPI_Recv(large, 100000, MPI_INT, 0, 8, WORLD, MPI_STATUS_IGNORE), expect_recv(WORLD, 0, 8, sizeof large);
        }
    }
}

int main(int argc, char **argv) {
    int tags[] = {0, 1};
    pthread_t other;
    threads = argc;
    begin(threads > 1 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
    for (int at = 0; rank && at < EACH * threads; at++)
        MPI_Send(&rank, 1, MPI_INT, 0, at % threads, WORLD), expect_send(WORLD, 0, at % threads, 4);
    // All messages arrive before the first receive, so their times do not reveal the order.
    if (threads == 1) barrier(WORLD);
    if (rank == 0 && threads > 1) pthread_create(&other, NULL, receive_all, &tags[1]);
    if (rank == 0) receive_all(&tags[0]);
    if (rank == 0 && threads > 1) pthread_join(other, NULL);
    receive_while_sending();
    return end();
}
