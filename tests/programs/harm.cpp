// Leaves functions in every way but the ordinary one. usage: harm CASE
//
// Each function whose name starts with `t_` is traced. A case sleeps for REST microseconds inside some of these, and
// for ten times as long after it has left them, so that a region which is closed late stands out.
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#ifdef __clang__
#define TRACED extern "C" __attribute__((noinline))
#else
#define TRACED extern "C" __attribute__((noipa))
#endif

enum { REST = 2000, STACK = 1 << 17 };
static volatile long sink;

TRACED void t_after() { sink++; }

static void linger() {
    t_after();
    usleep(10 * REST);
}

// Exceptions

struct Guard {
    ~Guard() { std::puts("unwound"), t_after(); }
};

TRACED void t_throw(int really) {
    usleep(REST);
    if (really) throw std::runtime_error("thrown");
    sink++;
}

TRACED void t_guarded(int really) {
    Guard guard;
    t_throw(really);
}

TRACED void t_rethrow(int really) {
    try {
        t_guarded(really);
    } catch (...) {
        throw;
    }
    sink++;
}

static void exceptions() {
    for (int round = 0; round < 3; round++) {
        try {
            t_rethrow(round != 1);
        } catch (const std::exception &error) {
            std::puts(error.what());
        }
        usleep(10 * REST);
    }
}

// longjmp

static jmp_buf landing;

TRACED void t_jump(int really) {
    usleep(REST);
    if (really) longjmp(landing, 1);
    sink++;
}

TRACED void t_above_jump(int really) {
    t_jump(really);
    sink++;
}

static void jumps() {
    for (volatile int round = 0; round < 3; round++) {
        if (!setjmp(landing)) t_above_jump(round != 1);
        usleep(10 * REST);
    }
}

// Fibers, on a stack above the scheduler's frame and on one far below it

static ucontext_t scheduler, fibers[2];

TRACED void t_yield(int fiber) {
    swapcontext(&fibers[fiber], &scheduler);
    sink++;
}

TRACED void t_fiber(int fiber) {
    for (int round = 0; round < 2; round++) std::printf("fiber %d\n", fiber), t_yield(fiber);
    sink++;
}

TRACED void t_schedule(char *high_stack) {
    char *stacks[2] = {high_stack, static_cast<char *>(std::malloc(STACK))};
    for (int fiber = 0; fiber < 2; fiber++) {
        getcontext(&fibers[fiber]);
        fibers[fiber].uc_stack = {stacks[fiber], 0, STACK};
        fibers[fiber].uc_link = &scheduler;
        makecontext(&fibers[fiber], reinterpret_cast<void (*)()>(t_fiber), 1, fiber);
    }
    for (int turn = 0; turn < 6; turn++) swapcontext(&scheduler, &fibers[turn % 2]), t_after();
    sink++;
}

// Signal handlers: on the thread's stack, on another above it, and out of a fault

static volatile sig_atomic_t has_rung;
static sigjmp_buf before_fault;
static int *page;

TRACED long t_leaf(long value) { return value * sink + 1; }

TRACED void t_handler(int) {
    t_leaf(1);
    has_rung = 1;
}

TRACED void t_spin() {
    for (sink = 0; !has_rung;) sink++;
    has_rung = 0;
}

TRACED int t_load(volatile int *from) { return *from; }

TRACED void t_fault_handler(int) {
    if (page) mprotect(page, 1, PROT_READ);
    if (!page) siglongjmp(before_fault, 1);
    sink++;
}

static void signals(char *high_stack) {
    stack_t stack = {high_stack, 0, STACK};
    sigaltstack(&stack, nullptr);
    for (int flags : {0, SA_ONSTACK}) {
        struct sigaction action = {};
        action.sa_flags = flags, action.sa_handler = t_handler;
        sigaction(SIGVTALRM, &action, nullptr);
        itimerval soon = {{}, {0, 4 * REST}};
        setitimer(ITIMER_VIRTUAL, &soon, nullptr);
        t_spin();

        action.sa_handler = t_fault_handler, page = nullptr;
        sigaction(SIGSEGV, &action, nullptr);
        if (!sigsetjmp(before_fault, 1)) t_load(page);
        page = static_cast<int *>(mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        std::printf("loaded %d\n", t_load(page));
    }
}

// Tail calls, where the optimiser makes them: to a traced function, to another, to a library, and through a pointer

static int (*volatile pointer)(useconds_t) = usleep;

TRACED int untraced_rest() { return usleep(REST) + 1; }
TRACED int t_to_library() { return usleep(REST); }
TRACED int t_to_traced() { return t_to_library(); }
TRACED int t_to_untraced() { return untraced_rest(); }
TRACED int t_to_pointer() { return pointer(REST); }
TRACED long t_odd(long number);
TRACED long t_even(long number) { return number ? t_odd(number - 1) : 1; }
TRACED long t_odd(long number) { return number ? t_even(number - 1) : 0; }

static void tail_calls() {
    for (int round = 0; round < 2; round++) {
        for (auto function : {t_to_library, t_to_traced, t_to_untraced, t_to_pointer})
            std::printf("%d\n", function()), usleep(10 * REST);
    }
    std::printf("%ld\n", t_even(sink + 3));
}

// Recursion

TRACED long t_recurse(long depth) {
    long below = depth > 1 ? t_recurse(depth - 1) : t_leaf(0);
    sink++;
    return below + 1;
}

// fork, exit and their like

TRACED int t_fork() {
    std::fflush(stdout);
    int child = fork();
    t_after();
    return child + sink - sink;
}

TRACED void t_exit(int status) {
    usleep(REST);
    if (status) std::exit(status);
    sink++;
}

TRACED void t_end_thread(void *really) {
    Guard guard;
    if (really) pthread_exit(nullptr);
}

static void ends() {
    int status, child = t_fork();
    if (!child) t_exit(3);
    waitpid(child, &status, 0);
    std::printf("child %d\n", WEXITSTATUS(status));
    pthread_t thread;
    pthread_create(
        &thread, nullptr, [](void *really) { return t_end_thread(really), really; }, &status);
    pthread_join(thread, nullptr);
    t_exit(7);
}

// Functions that look at their callers

TRACED void *t_return_address() { return __builtin_return_address(0); }

TRACED int t_backtrace() {
    void *frames[16];
    return backtrace(frames, 16) + sink - sink;
}

static void callers() {
    Dl_info caller;
    int is_known = dladdr(t_return_address(), &caller);
    std::printf("%d %d\n", is_known, t_backtrace());
}

int main(int, char **words) {
    char high_stack[STACK];
    auto is = [&](const char *name) { return !std::strcmp(words[1], name); };
    if (is("exceptions")) exceptions();
    if (is("longjmp")) jumps();
    if (is("fibers")) t_schedule(high_stack);
    if (is("signals")) signals(high_stack);
    if (is("tail-calls")) tail_calls();
    if (is("chain")) t_even(sink + 2000000);
    if (is("recursion")) std::printf("%ld\n", t_recurse(10000 + sink));
    if (is("ends")) ends();
    if (is("callers")) callers();
    linger();
}
