// Work stealing with HdpH's messages: an idle rank sends FISH, and gets SCHEDULE with a spark, or NOWORK. A rank with
// no work forwards the FISH once if it can. Rank 0 starts with the work, and pushes some. Each rank prints its counts.
#include <mpi.h>
#include <rtrace.h>
#include <stdio.h>

#include <unistd.h>

enum { FISH, NOWORK, SCHEDULE, PUSH, FORWARD };
enum { LAST_CHUNK = 1, CHUNK = 2, KIND_AT = 9, FISHER_AT = 17, HOPS_AT = 41, DEPTH = 7, PUSHED = 2 };
enum { CHUNK_BYTES = 42, NODE_LIST_BYTES = 20 };

static int rank, size, pool[1 << DEPTH], pooled, peak, generated, converted, received, sent[5], is_fishing, leaves;

static void count(const char *name, int *counter, int change) { rtrace_counter(name, *counter += change); }

static void keep(int depth) {
    pool[pooled] = depth;
    count("spark pool", &pooled, 1);
    peak = pooled > peak ? pooled : peak;
}

static int take(void) {
    count("spark pool", &pooled, -1);
    return pool[pooled];
}

/// A spark needs a second message, whose first byte looks like that of a FISH.
static void send(int to, int kind, int depth) {
    char chunk[CHUNK_BYTES] = {[KIND_AT] = kind}, spark[CHUNK_BYTES] = {depth};
    MPI_Send(chunk, sizeof chunk, MPI_BYTE, to, kind >= SCHEDULE ? CHUNK : LAST_CHUNK, MPI_COMM_WORLD);
    if (kind >= SCHEDULE) MPI_Send(spark, sizeof spark, MPI_BYTE, to, LAST_CHUNK, MPI_COMM_WORLD);
    sent[kind]++;
}

static void fish(int to, int fisher) {
    char chunk[CHUNK_BYTES] = {[KIND_AT] = FISH, [FISHER_AT] = fisher, [HOPS_AT] = fisher == rank};
    MPI_Send(chunk, sizeof chunk, MPI_BYTE, to, LAST_CHUNK, MPI_COMM_WORLD);
    sent[fisher == rank ? FISH : FORWARD]++;
}

static void answer_fish(int fisher, int hops) {
    int next = (rank + 1) % size == fisher ? (rank + 2) % size : (rank + 1) % size;
    if (pooled > 1) return send(fisher, SCHEDULE, take());
    hops && next != rank ? fish(next, fisher) : send(fisher, NOWORK, 0);
}

/// HdpH begins by passing a list of nodes round a ring. The list has a FISH's byte in place of a kind.
static void pass_node_list(void) {
    char own[NODE_LIST_BYTES] = {0}, other[NODE_LIST_BYTES];
    MPI_Sendrecv(own, sizeof own, MPI_BYTE, (rank + size - 1) % size, LAST_CHUNK, other, sizeof other, MPI_BYTE,
                 (rank + 1) % size, LAST_CHUNK, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void convert(int depth) {
    RTRACE_SCOPE("spark");
    count("sparks converted", &converted, 1);
    usleep(200);
    leaves += !depth;
    for (int child = 0; depth && child < 2; child++) count("sparks generated", &generated, 1), keep(depth - 1);
}

static void answer(void) {
    char chunk[CHUNK_BYTES], spark[CHUNK_BYTES];
    MPI_Status status;
    int has_one;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &has_one, &status);
    if (!has_one) return (void)usleep(50);
    int from = status.MPI_SOURCE;
    MPI_Recv(chunk, sizeof chunk, MPI_BYTE, from, status.MPI_TAG, MPI_COMM_WORLD, &status);
    int kind = chunk[KIND_AT];
    if (kind == FISH) answer_fish(chunk[FISHER_AT], chunk[HOPS_AT]);
    if (kind == NOWORK || kind == SCHEDULE) is_fishing = 0;
    if (kind < SCHEDULE) return;
    MPI_Recv(spark, sizeof spark, MPI_BYTE, from, LAST_CHUNK, MPI_COMM_WORLD, &status);
    count("sparks received", &received, 1), keep(spark[0]);
}

static int sum_of_all(int own, int steals) {
    int all, is_done = 0;
    MPI_Request request;
    MPI_Iallreduce(&own, &all, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    for (; !is_done; MPI_Test(&request, &is_done, MPI_STATUS_IGNORE)) {
        answer();
        if (pooled)
            convert(take());
        else if (steals && !is_fishing)
            is_fishing = 1, fish((rank + 1 + sent[FISH] % (size - 1)) % size, rank);
    }
    return all;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    pass_node_list();
    if (!rank) keep(DEPTH), send(1, PUSH, PUSHED);
    while (sum_of_all(leaves, 1) < (1 << DEPTH) + (1 << PUSHED)) continue;
    while (sum_of_all(is_fishing, 0)) continue;
    printf("%d: %d %d %d %d %d %d %d %d %d\n", rank, sent[FISH], sent[NOWORK], sent[SCHEDULE], sent[PUSH], generated,
           converted, received, peak, sent[FORWARD]);
    MPI_Finalize();
}
