// Runs the one-letter commands that it reads from the FIFO named by its first argument. An optional second argument is
// the pid to run under. Started as a setuid program, it instead reports any probe or tracer in itself.
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

// `datum` is not a semaphore. If used as one, the kernel would raise it to 0 and never lower it again.
__attribute__((section(".data"))) volatile short semaphore = 0, datum = -1;
static char *fifo;

__attribute__((noinline)) void probed(void) { __asm__ volatile("nop"); }

static void *rest(void *unused) {
    for (;;) pause();
}

static void *start_setuid(void *unused) {
    execl("./setuid", "setuid", NULL);
    abort();
}

static void *obey(void *unused) {
    static char stack[1 << 16];
    const int untraced_thread = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_UNTRACED;
    int commands = open(fifo, O_RDWR | O_CLOEXEC);
    pthread_t thread;
    puts("ready"), fflush(stdout);
    for (char letter; read(commands, &letter, 1) == 1; probed()) {
        if (letter == 'f' && !fork()) rest(NULL);
        if (letter == 'F' && !fork()) start_setuid(NULL);
        if (letter == 't') pthread_create(&thread, NULL, rest, NULL);
        if (letter == 'm') mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("app", O_RDONLY | O_CLOEXEC), 0);
        if (letter == 'e') execl("./app", "app", fifo, NULL);
        if (letter == 'x') start_setuid(NULL);
        if (letter == 'X') pthread_create(&thread, NULL, start_setuid, NULL);
        if (letter == 'u') clone((int (*)(void *))start_setuid, stack + sizeof stack, untraced_thread, NULL);
        if (letter == 'z' && !pthread_create(&thread, NULL, obey, NULL)) syscall(SYS_exit, 0);
    }
    abort();
}

int main(int count, char **arguments) {
    if (geteuid() != getuid()) {
        int has_probe = *(volatile unsigned char *)probed == 0xcc, is_changed = semaphore || datum != -1, tracer = -1;
        char line[256];
        for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
            sscanf(line, "TracerPid: %d", &tracer);
        dprintf(open("privileged", O_WRONLY | O_APPEND | O_CREAT, 0644), "%d probe=%d changed=%d tracer=%d\n", getpid(),
                has_probe, is_changed, tracer);
        rest(NULL);
    }
    if (count > 2) {
        pid_t id = atoi(arguments[2]);
        struct clone_args wish = {.exit_signal = SIGCHLD, .set_tid = (unsigned long)&id, .set_tid_size = 1};
        long child = syscall(SYS_clone3, &wish, sizeof wish);
        if (child < 0) abort();
        if (child) rest(NULL);
    }
    fifo = arguments[1];
    obey(NULL);
}
