// Prints the nanoseconds that one short call takes. usage: short_calls write|stat|mutex|critical|task COUNT
#include <fcntl.h>
#include <omp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int words, char **arguments) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static volatile int sum;
    struct stat status;
    int file = open("scratch", O_WRONLY | O_CREAT | O_TRUNC, 0666), count = atoi(arguments[2]), kind = arguments[1][0];
    double start = omp_get_wtime();
    for (int nth = 0; nth < count; nth++) {
        if (kind == 'w' && pwrite(file, &nth, sizeof nth, 0) < 0) return 1;
        if (kind == 's') stat("scratch", &status);
        if (kind == 'm') pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
        if (kind == 'c') {
#pragma omp critical
            sum++;
        }
        if (kind == 't') {
#pragma omp task
            sum++;
        }
    }
    printf("%f\n", (omp_get_wtime() - start) * 1e9 / count);
}
