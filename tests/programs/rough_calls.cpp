// System calls that are interrupted, cancelled, left by a jump, or made by a child in its parent's memory. The number
// of bytes that reach the file `data/log` is printed.
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

static int file, ends[2];
static sigjmp_buf back;

static void every(long microseconds, void (*handler)(int)) {
    struct sigaction action = {};
    action.sa_handler = handler;
    sigaction(SIGALRM, &action, 0);
    itimerval timer = {{0, microseconds}, {0, microseconds}};
    setitimer(ITIMER_REAL, &timer, 0);
}

static void *read_for_ever(void *) {
    struct Guard {
        ~Guard() { std::puts("unwound"); }
    } guard;
    for (char byte;;) read(ends[0], &byte, 1);
}

int main() {
    char byte;
    file = open("data/log", O_WRONLY | O_CREAT | O_APPEND, 0666);
    pipe(ends);
    every(100, [](int) { write(file, "h", 1); });
    for (int nth = 0; nth < 50000; nth++) write(file, "m", 1);
    std::printf("interrupted %d\n", read(ends[0], &byte, 1) == -1 && errno == EINTR);
    if (!sigsetjmp(back, 1)) {
        every(20000, [](int) { siglongjmp(back, 1); });
        for (;;) read(ends[0], &byte, 1);
    }
    every(0, SIG_IGN);

    pthread_t reader;
    pthread_create(&reader, 0, read_for_ever, 0);
    usleep(20000);
    pthread_cancel(reader);
    pthread_join(reader, 0);

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addclose(&actions, file);
    posix_spawn_file_actions_addopen(&actions, file, "data/other", O_WRONLY | O_CREAT, 0666);
    char name[] = "true", *arguments[] = {name, 0};
    posix_spawnp(0, name, &actions, 0, arguments, environ);
    if (!vfork()) _exit(write(file, "v", 1) != 1);
    if (!syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)) _exit(syscall(SYS_write, file, "f", 1) != 1);
    while (wait(0) > 0);
    syscall(SYS_write, file, "s", 1);

    struct stat status;
    std::printf("bad pointer %d\n", syscall(SYS_newfstatat, file, 8, &status, AT_EMPTY_PATH) == -1 && errno == EFAULT);
    std::printf("bad descriptor %d\n", write(-1, "x", 1) == -1 && errno == EBADF);
    fstat(file, &status);
    std::fprintf(stderr, "bytes %ld\n", status.st_size);
}
