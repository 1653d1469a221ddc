// Two threads tick until there is a file called "stop". Now and then it forks a child that ticks once.
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int interrupted;

__attribute__((noinline)) void tick(void) {
    struct epoll_event event;
    int set = epoll_create1(0);
    interrupted |= epoll_wait(set, &event, 1, 2) < 0;
    close(set);
}

static void *keep_ticking(void *forks) {
    while (access("stop", F_OK)) {
        tick();
        if (forks && !fork()) tick(), _exit(0);
        if (forks) wait(NULL);
    }
    return NULL;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, keep_ticking, NULL);
    puts("ready"), fflush(stdout);
    keep_ticking(&thread);
    pthread_join(thread, NULL);
    puts(interrupted ? "interrupted" : "all was right");
}
