// Runs OpenMP teams of three threads for 2.5 s, with barriers in each. With an argument, it runs one team for that
// long, in which only one thread works.
#include <omp.h>
#include <unistd.h>

__attribute__((noipa)) void work(int microseconds) { usleep(microseconds); }

int main(int argc, char **argv) {
    for (double end = omp_get_wtime() + 2.5; omp_get_wtime() < end;) {
#pragma omp parallel num_threads(3)
        if (argc > 1) {
            while (omp_get_thread_num() == 1 && omp_get_wtime() < end) work(5000);
        } else {
            for (int phase = 0; phase < 5; phase++) {
                work(5000 * omp_get_thread_num());
#pragma omp barrier
            }
        }
    }
}
