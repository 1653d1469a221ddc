// Threads that share a lock of the kind in the first argument. Its holder spends most of its time in `rebuild_table`.
// With "free", each thread has a mutex of its own.
#include <omp.h>
#include <pthread.h>
#include <string.h>
#include <time.h>

#define KEEP __attribute__((noinline))

static pthread_mutex_t shared = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t start;
static omp_lock_t lock;
static char *kind;

#define compute(seconds)                                        \
    for (double end = cpu_time() + seconds; cpu_time() < end;) \
        for (volatile int nth = 0; nth < 50000; nth++)

static double cpu_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

KEEP void rebuild_table(void) { compute(0.02); }
KEEP void prepare(void) { compute(0.002); }

KEEP void update_table(pthread_mutex_t *mutex) {
    if (!strcmp(kind, "critical")) {
#pragma omp critical(table)
        rebuild_table();
    } else if (!strcmp(kind, "lock")) {
        omp_set_lock(&lock), rebuild_table(), omp_unset_lock(&lock);
    } else {
        pthread_mutex_lock(mutex), rebuild_table(), pthread_mutex_unlock(mutex);
    }
    asm volatile("");
}

static void *work(void *unused) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    // In its second round, a barrier of two sleeps on the same value as a mutex.
    for (int round = 0; round < 3; round++) pthread_barrier_wait(&start), prepare();
    for (int step = 0; step < 25; step++) prepare(), update_table(strcmp(kind, "free") ? &shared : &own);
    return 0;
}

int main(int count, char **arguments) {
    pthread_t other;
    kind = arguments[1];
    pthread_barrier_init(&start, 0, 2);
    omp_init_lock(&lock);
    if (!strcmp(kind, "critical") || !strcmp(kind, "lock")) {
#pragma omp parallel num_threads(2)
        work(0);
    } else {
        pthread_create(&other, 0, work, 0), work(0), pthread_join(other, 0);
    }
}
