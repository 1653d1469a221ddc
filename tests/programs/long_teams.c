// Runs OpenMP teams of three threads for 2.5 s, with barriers in each.
#include <omp.h>
#include <unistd.h>

__attribute__((noipa)) void work(int microseconds) { usleep(microseconds); }

int main(void) {
    for (double end = omp_get_wtime() + 2.5; omp_get_wtime() < end;) {
#pragma omp parallel num_threads(3)
        for (int phase = 0; phase < 5; phase++) {
            work(5000 * omp_get_thread_num());
#pragma omp barrier
        }
    }
}
