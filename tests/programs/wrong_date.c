// A library to preload: on the host "b", the wall clock is 5 seconds ahead.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>

static int (*real)(clockid_t, struct timespec *), ahead;

__attribute__((constructor)) static void start(void) {
    struct utsname host;
    real = dlsym(RTLD_NEXT, "clock_gettime");
    ahead = !uname(&host) && !strcmp(host.nodename, "b") ? 5 : 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!real) start();
    int result = real(clock, time);
    if (!result && clock == CLOCK_REALTIME) time->tv_sec += ahead;
    return result;
}
