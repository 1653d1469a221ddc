// Starts three threads and joins them. The last works for as many more milliseconds as the argument says.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((noipa)) void extra_work(long milliseconds) { usleep(1000 * milliseconds); }
__attribute__((noipa)) void common_work(void) { usleep(500000); }

static void *run(void *extra) {
    if (extra) extra_work((long)extra);
    common_work();
    return 0;
}

int main(int argc, char **argv) {
    pthread_t threads[3];
    for (int nth = 0; nth < 3; nth++) pthread_create(&threads[nth], 0, run, (void *)(nth == 2 ? atol(argv[1]) : 0));
    for (int nth = 0; nth < 3; nth++) pthread_join(threads[nth], 0);
}
