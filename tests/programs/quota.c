// A preload library that imitates a network file system's quota: a spool cannot grow beyond 2 MB, and no query reveals
// the limit.
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t write(int file, const void *data, size_t bytes) {
    char link[32], path[4096] = {};
    sprintf(link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, ".spool") && lseek(file, 0, SEEK_CUR) + bytes > 2000000)
        return errno = EDQUOT, -1;
    return syscall(SYS_write, file, data, bytes);
}
