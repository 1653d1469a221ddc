// Asks about MPI before it starts and after it ends, as real codes do. In between, rank 1 works twice as long as rank 0.
#include <mpi.h>
#include <unistd.h>

static void ask(void) {
    int flag, major, minor;
    for (int nth = 0; nth < 10; nth++) MPI_Initialized(&flag), MPI_Get_version(&major, &minor), MPI_Finalized(&flag);
}

int main(void) {
    int rank;
    ask();
    usleep(100000);
#ifdef SESSION
    MPI_Session session;
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Group_rank(group, &rank), MPI_Group_free(&group);
    usleep(200000 * (1 + rank));
    MPI_Session_finalize(&session);
#else
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    usleep(200000 * (1 + rank));
    MPI_Finalize();
#endif
    // Rank 0 ends last, although it has waited for rank 1.
    usleep(rank ? 0 : 200000);
    ask();
}
