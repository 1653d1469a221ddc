// Does what an in-process tracer could trip over. usage: unruly signals|forks|ignored|pages|polls|dies
#define _GNU_SOURCE
#include <errno.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define SENDS 200000

static int value, flag;

static void on_alarm(int signal) { MPI_Get_version(&flag, &flag); }

static void interrupted(void) {
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 50}, {0, 50}}, 0);
    for (int sent = 0; sent < SENDS; sent++) MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    signal(SIGALRM, SIG_IGN);
}

static void fork_inside(void *in, void *out, int *length, MPI_Datatype *type) { flag = fork(); }

static void forks(void) {
    MPI_Op op;
    MPI_Op_create(fork_inside, 1, &op);
    MPI_Reduce_local(&(int){0}, &value, 1, MPI_INT, op);
    if (!flag) _exit(MPI_Get_version(&value, &value));
    wait(&value);
    printf("child: %d\n", value);
}

// The arguments that MPI ignores are invalid pointers, and a name ends at the last byte of its mapping.
static void ignored(void) {
    char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *hole = pages + 4096;
    munmap(hole, 4096);
    MPI_Comm_set_name(MPI_COMM_WORLD, strcpy(hole - 4, "all"));
    MPI_Allgather(MPI_IN_PLACE, 7, (MPI_Datatype)(long)hole, &value, 1, MPI_INT, MPI_COMM_SELF);
    errno = EDOM;
    MPI_Get_version(&value, &value);
    printf("errno: %d\n", errno);
}

static void count_page_faults(void) {
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    for (int sent = 0; sent < SENDS; sent++) MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    getrusage(RUSAGE_THREAD, &after);
    printf("page faults: %ld\n", after.ru_minflt - before.ru_minflt);
}

__attribute__((noinline)) void look(void) {
    for (int nth = 0; nth < 3; nth++) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
}

static void die(MPI_Comm *comm, int *error, ...) { raise(SIGKILL); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (!strcmp(argv[1], "signals")) interrupted();
    if (!strcmp(argv[1], "forks")) forks();
    if (!strcmp(argv[1], "ignored")) ignored();
    if (!strcmp(argv[1], "pages")) count_page_faults();
    if (!strcmp(argv[1], "polls")) look(), look();
    if (!strcmp(argv[1], "dies")) {
        MPI_Errhandler handler;
        MPI_Comm_create_errhandler(die, &handler);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
        look();
        MPI_Iprobe(99, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
