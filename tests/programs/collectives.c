// Every collective: blocking, immediate and persistent; in place; between groups; among neighbours. Needs 3 ranks or
// more.
#include "expect.h"

enum { BLOCKING, IMMEDIATE, PERSISTENT, MOST = 16 };
static int out[4096], in[4096], form, places[MOST], offsets[MOST];
static MPI_Request request;

#if MPI_VERSION >= 4
#define FORMS 3
#define RUN_PERSISTENT(name, ...)                                                  \
    (MPI_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request), MPI_Start(&request), \
     MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_Request_free(&request))
#else
#define FORMS 2
#define RUN_PERSISTENT(...) 0
#endif
#define RUN(name, immediate, ...)                                                                          \
    (form == BLOCKING    ? MPI_##name(__VA_ARGS__)                                                         \
     : form == IMMEDIATE ? (MPI_##immediate(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)) \
                         : RUN_PERSISTENT(name, __VA_ARGS__))

/// Rank r's block in the v forms has r + 1 ints.
static int rising[MOST];

static void rooted(MPI_Comm comm, int root, int in_place) {
    int inter = is_inter(comm), own = rank_in(comm), is_root = inter ? root == MPI_ROOT : root == own,
        n = peers_in(comm);
    int kept = in_place && is_root, is_leaf = inter ? root >= 0 : !kept;
    long all = is_root ? 8 * (n - kept) : 0, one = is_leaf ? 8 : 0;
    long sum = is_root ? 2 * n * (n + 1) - (kept ? 4 * (own + 1) : 0) : 0, block = is_leaf ? 4 * (own + 1) : 0;
    int *counts = is_root ? rising : NULL, *at = is_root ? places : NULL;
    void *from = kept ? MPI_IN_PLACE : out, *to = kept ? MPI_IN_PLACE : in;
    if (!in_place) RUN(Bcast, Ibcast, in, 2, MPI_INT, root, comm), expect_collective("BCAST", comm, root, all, one);
    RUN(Scatter, Iscatter, out, 2, MPI_INT, to, 2, MPI_INT, root, comm),
        expect_collective("SCATTER", comm, root, all, one);
    RUN(Gather, Igather, from, 2, MPI_INT, in, 2, MPI_INT, root, comm),
        expect_collective("GATHER", comm, root, one, all);
    RUN(Reduce, Ireduce, from, in, 2, MPI_INT, MPI_MAX, root, comm), expect_collective("REDUCE", comm, root, one, all);
    RUN(Scatterv, Iscatterv, out, counts, at, MPI_INT, to, own + 1, MPI_INT, root, comm);
    expect_collective("SCATTERV", comm, root, sum, block);
    RUN(Gatherv, Igatherv, from, own + 1, MPI_INT, in, counts, at, MPI_INT, root, comm);
    expect_collective("GATHERV", comm, root, block, sum);
}

static void among_all(MPI_Comm comm, int in_place) {
    int own = rank_in(comm), n = peers_in(comm), others = n - in_place, pairs[MOST];
    MPI_Datatype types[MOST];
    long sum = 2 * n * (n + 1), block = 4 * (own + 1), v = 0, w = 0;
    void *from = in_place ? MPI_IN_PLACE : out;
    // MPICH 4.0 mixes up the types of an in-place Ialltoallw, so that one gets a single type.
    for (int peer = 0; peer < n; peer++) {
        pairs[peer] = own + peer, types[peer] = (own + peer) % 2 && !(in_place && form) ? MPI_SHORT : MPI_DOUBLE;
        if (!in_place || peer != own) v += 4 * pairs[peer], w += bytes_of(pairs[peer], types[peer]);
    }
    RUN(Barrier, Ibarrier, comm), expect_collective("BARRIER", comm, NO_ROOT, 0, 0);
    RUN(Allreduce, Iallreduce, from, in, 2, MPI_INT, MPI_MAX, comm);
    expect_collective("ALLREDUCE", comm, NO_ROOT, 8 * others, 8 * others);
    RUN(Allgather, Iallgather, from, in_place ? 0 : 3, MPI_INT, in, 3, MPI_INT, comm);
    expect_collective("ALLGATHER", comm, NO_ROOT, 12 * others, 12 * others);
    RUN(Alltoall, Ialltoall, from, in_place ? 0 : 1, MPI_INT, in, 1, MPI_INT, comm);
    expect_collective("ALLTOALL", comm, NO_ROOT, 4 * others, 4 * others);
    RUN(Allgatherv, Iallgatherv, from, own + 1, MPI_INT, in, rising, places, MPI_INT, comm);
    expect_collective("ALLGATHERV", comm, NO_ROOT, block * others, sum - in_place * block);
    RUN(Alltoallv, Ialltoallv, from, pairs, places, MPI_INT, in, pairs, places, MPI_INT, comm);
    expect_collective("ALLTOALLV", comm, NO_ROOT, v, v);
    RUN(Alltoallw, Ialltoallw, from, pairs, offsets, types, in, pairs, offsets, types, comm);
    expect_collective("ALLTOALLW", comm, NO_ROOT, w, w);
    if (is_inter(comm)) return;
    RUN(Reduce_scatter, Ireduce_scatter, from, in, rising, MPI_INT, MPI_MAX, comm);
    expect_collective("REDUCE_SCATTER", comm, NO_ROOT, sum - in_place * block, block * others);
    RUN(Reduce_scatter_block, Ireduce_scatter_block, from, in, 2, MPI_INT, MPI_MAX, comm);
    expect_collective("REDUCE_SCATTER_BLOCK", comm, NO_ROOT, 8 * others, 8 * others);
    RUN(Scan, Iscan, from, in, 2, MPI_INT, MPI_MAX, comm);
    expect_collective("SCAN", comm, NO_ROOT, 8 * (others - own), 8 * (own + 1 - in_place));
    RUN(Exscan, Iexscan, from, in, 2, MPI_INT, MPI_MAX, comm);
    expect_collective("EXSCAN", comm, NO_ROOT, 8 * (n - own - 1), 8 * own);
}

static void among_neighbours(MPI_Comm comm, long sources, long destinations) {
    int twos[MOST];
    MPI_Aint wide[MOST];
    MPI_Datatype types[MOST];
    for (int at = 0; at < MOST; at++) twos[at] = 2, wide[at] = offsets[at], types[at] = MPI_INT;
    const char *operations[] = {"ALLGATHER", "ALLTOALL", "ALLGATHERV", "ALLTOALLV", "ALLTOALLW"};
    RUN(Neighbor_allgather, Ineighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, comm);
    RUN(Neighbor_alltoall, Ineighbor_alltoall, out, 2, MPI_INT, in, 2, MPI_INT, comm);
    RUN(Neighbor_allgatherv, Ineighbor_allgatherv, out, 2, MPI_INT, in, twos, places, MPI_INT, comm);
    RUN(Neighbor_alltoallv, Ineighbor_alltoallv, out, twos, places, MPI_INT, in, twos, places, MPI_INT, comm);
    RUN(Neighbor_alltoallw, Ineighbor_alltoallw, out, twos, wide, types, in, twos, wide, types, comm);
    for (int at = 0; at < 5; at++) expect_collective(operations[at], comm, NO_ROOT, 8 * destinations, 8 * sources);
}

int main(void) {
    MPI_Comm side, inter, line, star, graph;
    int left, right, sources, destinations, weighted, degree, hub = 0;
    begin(MPI_THREAD_SINGLE);
    for (int at = 0; at < MOST; at++) rising[at] = at + 1, places[at] = 32 * at, offsets[at] = 256 * at;
    MPI_Comm_split(WORLD, rank == 0, 0, &side), expect_created(side);
    MPI_Intercomm_create(side, 0, WORLD, rank == 0, 1, &inter), expect_created(inter);
    MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line), expect_created(line);
    MPI_Cart_shift(line, 0, 1, &left, &right);
#ifndef DIST_GRAPH_HANGS
    MPI_Dist_graph_create(WORLD, rank != 0, &hub, (int[]){1}, &rank, &size, MPI_INFO_NULL, 0, &star);
#else
    MPI_Dist_graph_create_adjacent(WORLD, rank != 0, &hub, MPI_UNWEIGHTED, rank ? 0 : size - 1, rising, MPI_UNWEIGHTED,
                                   MPI_INFO_NULL, 0, &star);
#endif
    expect_created(star);
    MPI_Dist_graph_neighbors_count(star, &sources, &destinations, &weighted);
    MPI_Graph_create(WORLD, 3, (int[]){2, 3, 4}, (int[]){1, 2, 0, 0}, 0, &graph), expect_created(graph);

    for (form = 0; form < FORMS; form++) {
        for (int in_place = 0; in_place < 2; in_place++) rooted(WORLD, 1, in_place), among_all(WORLD, in_place);
        int real = (left != MPI_PROC_NULL) + (right != MPI_PROC_NULL);
        among_neighbours(line, real, real);
        among_neighbours(star, sources, destinations);
        if (graph != MPI_COMM_NULL)
            MPI_Graph_neighbors_count(graph, rank, &degree), among_neighbours(graph, degree, degree);
        if (form == PERSISTENT) continue;
        rooted(inter, rank == 0 ? MPI_ROOT : 0, 0);
        rooted(inter, rank == 0 ? 1 : rank == 2 ? MPI_ROOT : MPI_PROC_NULL, 0);
        among_all(inter, 0);
    }
    return end();
}
