// Waits in epoll while a child ends. Without a handler for SIGCHLD, nothing interrupts that.
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

int main(void) {
    if (fork() == 0) return usleep(200000);
    printf("%d\n", epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 800));
}
