// Throws through MPI from an error handler and from a reduction, and goes on.
#include <mpi.h>

#include <cstdio>
#include <cstring>
#include <stdexcept>

static void handle_error(MPI_Comm *, int *, ...) { throw std::runtime_error("error"); }
static void combine(void *, void *, int *, MPI_Datatype *) { throw std::runtime_error("operator"); }

int main(int argc, char **argv) {
    int rank, value = 0, other = 0, caught = 0;
    bool from_operator = !std::strcmp(argv[1], "operator");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Errhandler handler;
    MPI_Op op;
    if (from_operator) {
        MPI_Op_create(combine, 1, &op);
    } else {
        MPI_Comm_create_errhandler(handle_error, &handler);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    }
    for (int attempt = 0; attempt < 3; attempt++) {
        try {
            if (from_operator)
                MPI_Reduce_local(&value, &other, 1, MPI_INT, op);
            else
                MPI_Send(&value, 1, MPI_INT, 1000, 0, MPI_COMM_WORLD);
        } catch (const std::runtime_error &) {
            caught++;
        }
    }
    MPI_Sendrecv(&value, 1, MPI_INT, rank ^ 1, 5, &other, 1, MPI_INT, rank ^ 1, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(&caught, &value, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) std::printf("caught %d\n", value);
    return MPI_Finalize();
}
