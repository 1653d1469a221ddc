// Uses MPI without a world.
#include "expect.h"

int main(void) {
    MPI_Session session;
    MPI_Group reversed;
    MPI_Comm all, other, half;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &everyone);
    open_expected();
    MPI_Comm_create_from_group(everyone, "all", MPI_INFO_NULL, MPI_ERRORS_RETURN, &all);
    expect_created(all), exercise(all);
    MPI_Group_range_incl(everyone, 1, (int[][3]){{size - 1, 0, -1}}, &reversed);
    MPI_Comm_create_from_group(reversed, "reversed", MPI_INFO_NULL, MPI_ERRORS_RETURN, &other);
    expect_created(other), exercise(other);
    MPI_Comm_split(other, rank % 2, 0, &half);
    expect_created(half), exercise(half);
#ifdef OPEN_MPI
    MPI_Group sides[2];
    MPI_Comm inter;
    MPI_Group_incl(everyone, 1, (int[]){0}, &sides[0]), MPI_Group_excl(everyone, 1, (int[]){0}, &sides[1]);
    MPI_Intercomm_create_from_groups(sides[rank != 0], 0, sides[rank == 0], 0, "inter", MPI_INFO_NULL,
                                     MPI_ERRORS_RETURN, &inter);
    expect_created(inter), exercise(inter);
    MPI_Comm_free(&inter);
#endif
    MPI_Comm_free(&half), MPI_Comm_free(&other), MPI_Comm_free(&all);
    fclose(expected);
    return MPI_Session_finalize(&session);
}
