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
    MPI_Comm_free(&half), MPI_Comm_free(&other), MPI_Comm_free(&all);
    fclose(expected);
    return MPI_Session_finalize(&session);
}
