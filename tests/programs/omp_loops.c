// Worksharing loops, sections that one thread enters at a time, and a lock that is set twice.
#include <omp.h>
#include <stdio.h>

int main(int count, char **arguments) {
    omp_nest_lock_t lock;
    int sum = 0;
    omp_init_nest_lock(&lock);
#pragma omp parallel num_threads(2)
    {
#pragma omp for schedule(dynamic)
        for (int nth = 0; nth < 8 * count; nth++) asm volatile("");
#pragma omp critical
        {
#pragma omp critical(inner)
            sum++;
        }
        omp_set_nest_lock(&lock), omp_set_nest_lock(&lock);
        omp_unset_nest_lock(&lock), omp_unset_nest_lock(&lock);
#pragma omp for schedule(static, 1) ordered
        for (int nth = 0; nth < 2 * count; nth++) {
#pragma omp ordered
            sum += nth;
        }
    }
#pragma omp parallel for schedule(guided) num_threads(2)
    for (int nth = 0; nth < 100; nth++) asm volatile("");
    printf("%d\n", sum);
}
