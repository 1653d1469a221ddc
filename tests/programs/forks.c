// Opens an MPI library late, and forks children whose first act is a call into it.
// usage: forks LIBRARY CHILDREN [masked]
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int (*get_version)(int *, int *);

static void *call(void *unused) {
    int major, minor;
    return get_version(&major, &minor) ? abort(), unused : unused;
}

int main(int argc, char **argv) {
    sigset_t all;
    sigfillset(&all);
    if (argc > 3) sigprocmask(SIG_BLOCK, &all, NULL);
    get_version = dlsym(dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL), "MPI_Get_version");
    pthread_t thread;
    pthread_create(&thread, NULL, call, NULL);
    pthread_join(thread, NULL);
    for (int child = 0; child < atoi(argv[2]); child++)
        if (fork() == 0) _exit(call(NULL) != NULL);
    int status, failures = 0;
    while (wait(&status) > 0) failures += status != 0;
    return failures;
}
