// Spends half a second in `vfork`, where no tracer can stop it, and then waits for a file named `stop`.
#include <fcntl.h>
#include <unistd.h>

int main(void) {
    if (!vfork()) {
        creat("ready", 0600);
        usleep(500000);
        _exit(0);
    }
    while (access("stop", F_OK)) usleep(10000);
}
