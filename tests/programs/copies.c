// Uses files in many ways: through stdio, vectors, a duplicated descriptor, a child, and a copy in the kernel.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    static char block[10000];
    struct stat status;
    mkdir("data", 0777);
    FILE *text = fopen("data/text", "w");
    for (int line = 0; line < 5000; line++) fprintf(text, "line %d\n", line);
    fclose(text);

    int raw = open("data/raw", O_RDWR | O_CREAT | O_TRUNC, 0666), twin = dup(raw);
    writev(raw, (struct iovec[]){{block, 100}, {block, 5000}}, 2);
    close(raw);
    pwrite(twin, block, sizeof block, 20000);
    fsync(twin);
    if (!fork()) _exit(write(twin, block, 7) != 7);
    wait(0);

    // The same descriptor now stands for another file.
    int other = open("data/text", O_RDONLY);
    dup2(other, twin);
    while (read(twin, block, sizeof block) > 0);
    lseek(other, 0, SEEK_SET);
    int folder = open("data", O_RDONLY), copy = openat(folder, "copy", O_WRONLY | O_CREAT, 0666);
    printf("copied %zd\n", copy_file_range(other, 0, copy, 0, 3000, 0));
    printf("missing %d %d\n", open("./data/missing", O_RDONLY), fstatat(folder, "missing", &status, 0));
    return unlink("data/copy");
}
