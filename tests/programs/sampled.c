// Spends a quarter of a second in each of several stacks that are hard to unwind. Each ends in `burn` or in `doze`, and
// is reached from a function `from_CASE`.
#include <alloca.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
/// Keeps the call before it from becoming a jump, and a variable from being dropped.
#define USE(pointer) ({ asm volatile("" ::"r"(pointer) : "memory"); })

KEPT void burn(void) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (volatile int step = 0; step < 200000; step++); // the hot line
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1e9 + now.tv_nsec - start.tv_nsec < 2.5e8);
}

#ifdef PLUG_IN
void PLUG_IN(void (*work)(void)) { work(), USE(0); }
#else
#include <mpi.h>

KEPT void doze(void) { usleep(250000), USE(0); }

KEPT void large_frame(void (*work)(void)) {
    char array[300000];
    memset(array, 1, sizeof array), USE(array), work(), USE(array);
}

KEPT void growing_frame(size_t bytes, void (*work)(void)) {
    char *array = alloca(bytes);
    memset(array, 1, bytes), USE(array), work(), USE(array);
}

/// GCC describes such a frame by a DWARF expression that reads memory.
KEPT void realigned_frame(size_t bytes, void (*work)(void)) {
    _Alignas(64) char vector[64], *array = alloca(bytes);
    USE(vector), USE(array), work(), USE(vector);
}

KEPT void recurse(int depth) { depth ? recurse(depth - 1) : burn(), USE(0); }
KEPT void jumps(void) { burn(); }
KEPT void handler(int signal) { burn(), USE(0); }
KEPT int compare(const void *one, const void *other) { return burn(), 0; }
static inline __attribute__((always_inline)) void inlined(void) { burn(), USE(0); }

KEPT void call_plug_in(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void (*)(void)))dlsym(library, name))(burn);
    dlclose(library);
}

#define CASE(name, ...) KEPT void from_##name(void) { __VA_ARGS__, USE(0); }
CASE(large, large_frame(burn))
CASE(large_again, large_frame(burn))
CASE(large_asleep, large_frame(doze))
CASE(growing, growing_frame(5000, burn))
CASE(growing_asleep, growing_frame(5000, doze))
CASE(realigned, realigned_frame(100, burn))
CASE(realigned_asleep, realigned_frame(100, doze))
CASE(recursion, recurse(100))
CASE(jump, jumps())
CASE(signal, raise(SIGUSR1))
CASE(library, qsort((char[]){1, 2}, 2, 1, compare))
CASE(inlining, inlined())
// The second library is loaded where the first was.
CASE(first, call_plug_in("./first.so", "in_first"))
CASE(second, call_plug_in("./second.so", "in_second"))

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    signal(SIGUSR1, handler);
    from_large(), from_large_again(), from_large_asleep(), from_growing(), from_growing_asleep(), from_realigned();
    from_realigned_asleep(), from_recursion(), from_jump(), from_signal(), from_library(), from_inlining();
    from_first(), from_second();
    return MPI_Finalize();
}
#endif
