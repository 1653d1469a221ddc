// Has names as Kokkos makes them: kernels that differ only in a tag, far inside their template arguments.
#include <mpi.h>
#include <unistd.h>
#include <utility>

struct Atoms;
struct TagForces;
struct TagEnergy;
template <class...> struct RangePolicy;

namespace Kokkos::Impl {
template <class Functor, class Policy> struct ParallelFor {
    static void execute(int microseconds, double) { usleep(microseconds); }
};
}

template <int N, class Tag> void launch(int microseconds) {
    using Policy = RangePolicy<std::make_index_sequence<N>, Tag, std::make_index_sequence<N + 1>>;
    Kokkos::Impl::ParallelFor<Atoms, Policy>::execute(microseconds, 0);
}

void exchange(Atoms *, float *, int rank) {
    if (rank == 0) usleep(200000);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main() {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    launch<LENGTH, TagForces>(20000), launch<LENGTH, TagEnergy>(10000);
    exchange(0, 0, rank);
    return MPI_Finalize();
}
