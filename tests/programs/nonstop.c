// Computes and exchanges messages without a pause, until there is a file called "stop". All the while it checks what
// a function that interrupts it might change: vector registers, errno, blocked signals and the signal stack.
//
// A message has 1 to 5 ints, on a communicator that is named "copy". With the argument "fork", it also forks often.
#include <errno.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

typedef double wide __attribute__((vector_size(64)));
enum { ROUNDS = 20000 };

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "not true: %s\n", #condition), abort()))

__attribute__((noipa)) int t_compute(int rounds) {
    wide sum = {}, step = {1, 2, 3, 4, 5, 6, 7, 8};
    for (int round = 0; round < rounds; round++) sum += step;
    for (int lane = 0; lane < 8; lane++)
        if (sum[lane] != rounds * step[lane]) return 0;
    return 1;
}

int main(int argc, char **argv) {
    static char signal_stack[1 << 16];
    int rank, size, stop = 0, out[5], in[5];
    MPI_Comm copy;
    sigset_t blocked;
    stack_t stack = {signal_stack, 0, sizeof signal_stack};
    MPI_Init(&argc, &argv);
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Comm_set_name(copy, "copy");
    MPI_Comm_rank(copy, &rank);
    MPI_Comm_size(copy, &size);
    sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1), sigprocmask(SIG_SETMASK, &blocked, 0);
    sigaltstack(&stack, 0);
    if (rank == 0) puts("ready"), fflush(stdout);

    for (int step = 0; !stop; step++) {
        errno = EDOM;
        CHECK(t_compute(ROUNDS) && errno == EDOM);
        out[0] = step;
        MPI_Sendrecv(out, 1 + step % 5, MPI_INT, (rank + 1) % size, 3, in, 5, MPI_INT, MPI_ANY_SOURCE, 3, copy,
                     MPI_STATUS_IGNORE);
        CHECK(in[0] == step);
        if (step % 100) continue;
        sigprocmask(SIG_SETMASK, 0, &blocked), sigaltstack(0, &stack);
        CHECK(sigismember(&blocked, SIGUSR1) && !sigismember(&blocked, SIGUSR2) && stack.ss_sp == signal_stack);
        if (argc > 1) {
            int status, child = fork();
            if (!child) _exit(!t_compute(ROUNDS));
            CHECK(waitpid(child, &status, 0) == child && status == 0);
        }
        stop = !access("stop", F_OK);
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    if (rank == 0) puts("all was right");
    return MPI_Finalize();
}
