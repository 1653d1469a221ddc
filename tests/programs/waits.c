// Waits in calls that the kernel never restarts, while ignored signals arrive: one that a child sends, and then the
// SIGCHLD for its end. Prints what ends each wait.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

static void start_child(void) {
    if (fork() == 0) usleep(200000), kill(getppid(), SIGWINCH), _exit(usleep(200000));
}

int main(void) {
    int ends[2];
    char byte;
    start_child();
    puts(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 800) == 0 ? "timeout" : "error");
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 800000}, sizeof(struct timeval));
    start_child();
    puts(read(ends[0], &byte, 1) < 0 && errno == EAGAIN ? "timeout" : "error");
}
