// Threads wait for events while children come and go, whose SIGCHLD is ignored, until there is a file called "stop".
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, CHILDREN = 2 };

static _Atomic int interruptions;

static void *await_events(void *unused) {
    struct epoll_event event;
    for (int set = epoll_create1(0); access("stop", F_OK);) interruptions += epoll_wait(set, &event, 1, 20) < 0;
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int nth = 0; nth < THREADS; nth++) pthread_create(&threads[nth], NULL, await_events, NULL);
    puts("ready"), fflush(stdout);
    while (access("stop", F_OK)) {
        for (int nth = 0; nth < CHILDREN; nth++)
            if (!fork()) _exit(0);
        while (wait(NULL) > 0) continue;
    }
    for (int nth = 0; nth < THREADS; nth++) pthread_join(threads[nth], NULL);
    if (interruptions) return printf("%d waits were interrupted\n", interruptions), 0;
    puts("all was right");
}
