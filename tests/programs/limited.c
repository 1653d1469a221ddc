// Restricts itself after MPI_Init, in the way that its argument names. usage: limited calls|files|memory|nothing
#define _GNU_SOURCE
#include <execinfo.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <mpi.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

static int rank, resource;
static void *above_main;

__attribute__((noinline)) int twice(int number) {
    volatile int all[2] = {number, number};
    return all[0] + all[1];
}

/// Like an allow-list from before Linux 6.11, the filter allows no system call from 335 to 423. It also forbids
/// `socket`.
__attribute__((noinline)) void install_filter(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, SYS_rseq, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SYS_pidfd_send_signal, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof steps / sizeof *steps, steps})) abort();
}

/// The stack cannot be followed through a return probe.
static void follow_stack(void *in, void *out, int *count, MPI_Datatype *type) {
    void *frames[64];
    for (int depth = backtrace(frames, 64); depth--;)
        if (frames[depth] == above_main) puts("no return probe");
}

/// Rank 1 has none of the resource left when this thread makes its first call.
static void *call_without_resource(void *unused) {
    int version;
    struct rlimit before;
    getrlimit(resource, &before);
    if (rank == 1) setrlimit(resource, &(struct rlimit){0, before.rlim_max});
    MPI_Get_version(&version, &version);
    setrlimit(resource, &before);
    return NULL;
}

int main(int argc, char **argv) {
    int provided, number, sum;
    above_main = __builtin_return_address(0);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(argv[1], "calls") || !strcmp(argv[1], "nothing")) {
        MPI_Op operator;
        if (!strcmp(argv[1], "calls")) install_filter();
        MPI_Op_create(follow_stack, 1, &operator);
        MPI_Reduce_local(&rank, &number, 1, MPI_INT, operator);
    } else {
        pthread_t thread;
        resource = strcmp(argv[1], "files") ? RLIMIT_AS : RLIMIT_NOFILE;
        pthread_create(&thread, NULL, call_without_resource, NULL);
        pthread_join(thread, NULL);
    }
    number = twice(rank + 1);
    MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("sum %d\n", sum);
    return MPI_Finalize();
}
