// Ten chains of short tasks. With so many waiting, the runtime runs some in the thread that creates them.
#include <stdio.h>

int main(int count, char **arguments) {
    static long chains[10];
#pragma omp parallel num_threads(2)
#pragma omp single
    for (int nth = 0; nth < 100000; nth++) {
#pragma omp task depend(inout : chains[nth % 10])
        chains[nth % 10] = 3 * chains[nth % 10] % 1000003 + nth;
    }
    printf("%ld\n", chains[3]);
}
