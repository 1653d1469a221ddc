// Two OpenMP regions of three threads. In the first, one thread comes late to a barrier and to the end.
#include <omp.h>
#include <stdio.h>
#include <unistd.h>

__attribute__((noinline)) void late(void) { usleep(20000); }

int main(void) {
    int sum = 0;
    for (int round = 0; round < 2; round++) {
#pragma omp parallel num_threads(3)
        {
            if (omp_get_thread_num() == 2) late();
#pragma omp barrier
            if (omp_get_thread_num() == 2) late();
        }
        usleep(20000);
    }
#pragma omp parallel for num_threads(3) schedule(dynamic)
    for (int term = 0; term < 100; term++) __atomic_add_fetch(&sum, term, __ATOMIC_RELAXED);
    printf("%d\n", sum);
}
