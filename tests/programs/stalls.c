// Does something that makes a job wait for a tracer, and prints the microseconds that each time took. Built with
// -DPLUGIN it is the library to load. usage: stalls loads|threads|memory COUNT
#ifdef PLUGIN
static int total;

int plugged(int value) { return total += value; }
#else
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((noipa)) static void *exchange(void *unused) {
    int out = 0, in;
    MPI_Sendrecv(&out, 1, MPI_INT, 0, 0, &in, 1, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    return unused;
}

static void load(int nth) {
    void *plugin = dlopen(nth % 2 ? "./odd.so" : "./even.so", RTLD_NOW);
    ((int (*)(int))dlsym(plugin, "plugged"))(nth);
    dlclose(plugin);
}

static double resident_kilobytes(void) {
    char line[256];
    double kilobytes = 0;
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        sscanf(line, "VmHWM: %lf", &kilobytes);
    return kilobytes;
}

int main(int count, char **words) {
    int level, times = atoi(words[2]);
    MPI_Init_thread(&count, &words, MPI_THREAD_MULTIPLE, &level);
    double start = MPI_Wtime();
    for (int nth = 0; nth < times; nth++) {
        pthread_t thread;
        if (words[1][0] == 'l') load(nth);
        if (words[1][0] == 't') pthread_create(&thread, 0, exchange, 0), pthread_join(thread, 0);
        if (words[1][0] == 'm') exchange(0);
    }
    printf("%.2f\n", words[1][0] == 'm' ? resident_kilobytes() : (MPI_Wtime() - start) * 1e6 / times);
    return MPI_Finalize();
}
#endif
