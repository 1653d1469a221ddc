// The first thread starts a region of its own inside a team, and so comes late to a reduction and to the team's end.
#include <omp.h>
#include <unistd.h>

static void inner(void) {
#pragma omp parallel num_threads(1)
    usleep(20000);
}

int main(void) {
    int sum = 0;
#pragma omp parallel num_threads(2)
    {
#pragma omp for schedule(static) reduction(+ : sum)
        for (int turn = 0; turn < 2; turn++) sum += turn ? 1 : (inner(), 1);
        if (omp_get_thread_num() == 0) usleep(20000), inner(), usleep(20000);
    }
    return sum != 2;
}
