// Every way of making a communicator within one world. Needs 4 ranks or more.
#include "expect.h"

static void use(MPI_Comm comm) {
    expect_created(comm);
    exercise(comm);
}

static void use_and_free(MPI_Comm comm) {
    use(comm);
    if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
}

static void use_group(MPI_Group group) {
    MPI_Comm comm;
    int own;
    MPI_Comm_create(WORLD, group, &comm);
    use_and_free(comm);
    MPI_Group_rank(group, &own);
    if (own == MPI_UNDEFINED) return;
    MPI_Comm_create_group(WORLD, group, 9, &comm);
    use_and_free(comm);
}

static void groups(void) {
    MPI_Group some, rest, odd, even, made;
    MPI_Comm comm;
    MPI_Group_incl(everyone, 3, (int[]){3, 0, 2}, &some);
    MPI_Group_excl(everyone, 1, (int[]){2}, &rest);
    MPI_Group_range_incl(everyone, 1, (int[][3]){{size - 1 - size % 2, 0, -2}}, &odd);
    MPI_Group_range_excl(everyone, 1, (int[][3]){{1, size - 1, 2}}, &even);
    use_group(some), use_group(rest), use_group(odd), use_group(even);
    MPI_Group_union(odd, some, &made), use_group(made);
    MPI_Group_intersection(some, rest, &made), use_group(made);
    MPI_Group_difference(rest, odd, &made), use_group(made);
    MPI_Group_union(MPI_GROUP_EMPTY, some, &made), use_group(made);
    MPI_Comm_create(WORLD, rank % 2 ? odd : even, &comm);
    use_and_free(comm);
}

static void topologies(void) {
    MPI_Comm grid, comm;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Cart_create(WORLD, 2, (int[]){2, size / 2}, (int[]){1, 0}, 1, &grid);
    use(grid);
    MPI_Cart_sub(grid, (int[]){1, 0}, &comm), use_and_free(comm);
    MPI_Cart_sub(grid, (int[]){0, 1}, &comm), use_and_free(comm);
    MPI_Graph_create(WORLD, 3, (int[]){2, 3, 4}, (int[]){1, 2, 0, 0}, 1, &comm), use_and_free(comm);
    MPI_Dist_graph_create_adjacent(WORLD, 1, &previous, &size, 1, &next, &size, MPI_INFO_NULL, 1, &comm);
    use_and_free(comm);
#ifndef DIST_GRAPH_HANGS
    MPI_Dist_graph_create(WORLD, 1, &rank, (int[]){1}, &next, &size, MPI_INFO_NULL, 0, &comm), use_and_free(comm);
#endif
}

static void intercommunicators(void) {
    MPI_Comm side, inter, comm;
    int is_low = rank == 0;
    MPI_Comm_split(WORLD, is_low, -rank, &side), use(side);
    for (int again = 0; again < 2; again++) {
        MPI_Intercomm_create(side, 0, WORLD, is_low ? size - 1 : 0, 4, &inter), use(inter);
        MPI_Comm_dup(inter, &comm), use_and_free(comm);
        MPI_Comm_split(inter, rank == 1 ? MPI_UNDEFINED : 3, rank, &comm), use_and_free(comm);
        MPI_Intercomm_merge(inter, again ? is_low : !is_low, &comm), use_and_free(comm);
        MPI_Comm_free(&inter);
    }
}

int main(void) {
    MPI_Comm comm, inner;
    MPI_Request request;
    begin(MPI_THREAD_SINGLE);
    exercise(WORLD), exercise(MPI_COMM_SELF);
    MPI_Comm_dup(MPI_COMM_SELF, &comm), use_and_free(comm);
    MPI_Comm_dup_with_info(WORLD, MPI_INFO_NULL, &comm);
    MPI_Comm_set_name(comm, "solver é");
    use_and_free(comm);
    MPI_Comm_idup(WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE), use_and_free(comm);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &comm), use_and_free(comm);
    // The same handle comes back with other members each time.
    for (int colours = 1; colours <= 3; colours++) {
        MPI_Comm_split(WORLD, rank % colours, -rank, &comm), use(comm);
        MPI_Comm_split(comm, rank_in(comm) ? 0 : MPI_UNDEFINED, 0, &inner), use_and_free(inner);
        MPI_Comm_free(&comm);
    }
    // More communicators than fit in MPICH's first block of objects.
    for (int kept = 0; kept < 12; kept++) MPI_Comm_split(WORLD, rank % 2, kept % 2 ? rank : -rank, &comm), use(comm);
    groups(), topologies(), intercommunicators();
    return end();
}
