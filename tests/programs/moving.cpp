// Ways in which a program could notice that its code is patched. Each case prints what the trace must agree with.
// usage: moving CASE
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#define TRACED extern "C" __attribute__((noipa))

static volatile long sink;

__attribute__((noipa)) static long untraced(long value) { return value ^ 5; }
static long (*volatile unknown)(long) = untraced;

TRACED long t_tiny(long value) { return value + 1; }
TRACED long t_calls(long value) { return value * untraced(value); }
TRACED long t_pointer(long value) { return value * unknown(value); }
TRACED long t_tail(long value) { return unknown(value + 2); }
TRACED long t_loop(long value) {
    for (int round = value % 5; round > 0; round--) sink = value = value * 3 + 1;
    return value;
}
TRACED long t_switch(long value) {
    switch (value % 7) {
        case 0: sink = 1; [[fallthrough]];
        case 1: value += 3; [[fallthrough]];
        case 2: return value * 5;
        case 3: return untraced(value) - 1;
        case 4: value ^= 9; [[fallthrough]];
        case 5: return value / 3;
        default: return 0;
    }
}
TRACED long t_throws(long value) {
    if (value % 64 == 0) throw value;
    return value / 2;
}

static long (*const ALL[])(long) = {t_tiny, t_calls, t_pointer, t_tail, t_loop, t_switch, t_throws};

/// Each function becomes hot at another moment, while all threads call all of them.
static void threads(unsigned seed) {
    std::atomic<long> sum{0};
    std::vector<std::thread> all;
    for (unsigned nth = 0; nth < 8; nth++)
        all.emplace_back([&, nth] {
            unsigned state = seed * 8 + nth;
            usleep(rand_r(&state) % 2000);
            for (long round = 0; round < 1000; round++) {
                for (int which = 0; which < 7; which++) try {
                        sum += ALL[(which + seed) % 7](round + nth);
                    } catch (long) {
                    }
                if (rand_r(&state) % 100 == 0) usleep(100);
            }
        });
    for (auto &thread : all) thread.join();
    printf("%ld\n", sum.load());
}

static void interrupt_often(void (*handler)(int)) {
    struct sigaction action = {};
    action.sa_handler = handler;
    sigaction(SIGALRM, &action, 0);
    itimerval often = {{0, handler == SIG_IGN ? 0 : 100}, {0, handler == SIG_IGN ? 0 : 100}};
    setitimer(ITIMER_REAL, &often, 0);
}

static volatile long signals, whole_traces;
static sigjmp_buf restart;
static void *in_main;

TRACED void t_handled(void) { signals = signals + 1; }

static void handlers(void) {
    interrupt_often([](int) { t_handled(); });
    for (long round = 0; round < 50000; round++) sink = t_tiny(round);
    interrupt_often(SIG_IGN);
    printf("signals %ld\n", signals);
}

static void escapes(void) {
    interrupt_often([](int) { signals = signals + 1, siglongjmp(restart, 1); });
    sigsetjmp(restart, 1);
    while (signals < 100) sink = t_tiny(sink);
    interrupt_often(SIG_IGN);
    for (long round = 0; round < 1000; round++) sink = t_loop(round);
}

__attribute__((noipa)) static void backtraces(void) {
    void *first[1];
    backtrace(first, 1);
    in_main = __builtin_return_address(0);
    interrupt_often([](int) {
        void *frames[32];
        int count = backtrace(frames, 32);
#ifdef __aarch64__
        // The kernel's code for reading the clock has no unwind table.
        if ((unsigned long)frames[count - 1] - getauxval(AT_SYSINFO_EHDR) < 1 << 16) return;
#endif
        for (int nth = count; nth--;) whole_traces = whole_traces + (frames[nth] == in_main);
        signals = signals + 1;
    });
    while (signals < 2000) sink = t_calls(t_tiny(sink));
    interrupt_often(SIG_IGN);
    printf("%ld backtraces did not reach main\n", signals - whole_traces);
}

TRACED long t_load(long *from) { return *from; }

/// Needs -fnon-call-exceptions.
static void faults(void) {
    struct sigaction action = {};
    action.sa_handler = [](int) { throw 1; }, action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, 0);
    long caught = 0;
    for (long round = 0; round < 2000; round++) try {
            sink = t_load(round % 2 ? &caught : nullptr);
        } catch (int) {
            caught++;
        }
    printf("caught %ld\n", caught);
}

#ifdef __x86_64__
#include <immintrin.h>
#define HAS_VECTORS __builtin_cpu_supports("avx")

TRACED __attribute__((target("avx"))) __m256d t_wide(__m256d one, __m256d other) { return one * other; }

/// The first call of each thread takes the preloaded library's longest path.
__attribute__((target("avx"))) static void *vectors(void *) {
    __m256d product = {1, 2, 3, 4};
    for (int round = 0; round < 1000; round++) product = t_wide(product, __m256d{1.001, 1.002, 1.003, 1.004});
    printf("%a %a %a %a\n", product[0], product[1], product[2], product[3]);
    return 0;
}
#else
#define HAS_VECTORS (getauxval(AT_HWCAP) & HWCAP_SVE)
#pragma GCC push_options
#pragma GCC target("+sve")
#include <arm_sve.h>

TRACED svfloat64_t t_wide(svbool_t lanes, svfloat64_t one, svfloat64_t other) { return svmul_m(lanes, one, other); }

static void *vectors(void *) {
    svfloat64_t product = svdup_f64(2), factors = svcvt_f64_x(svptrue_b64(), svindex_s64(1, 1));
    factors = svmad_x(svptrue_b64(), factors, svdup_f64(0.001), 1.0);
    for (int round = 0; round < 1000; round++) product = t_wide(svwhilelt_b64(1ul, svcntd()), product, factors);
    printf("%a\n", svaddv(svptrue_b64(), product));
    return 0;
}
#pragma GCC pop_options
#endif

static void small_stack(void) {
    enum { PAGE = 4096, ROOM = 1024 };
    static ucontext_t fiber, back;
    char *stack = (char *)mmap(0, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack, PAGE, PROT_NONE);
    getcontext(&fiber), getcontext(&back);
    fiber.uc_stack = {stack + PAGE, 0, ROOM};
    makecontext(&fiber, [] {
        for (long round = 0; round < 2000; round++) sink = t_tail(round);
        setcontext(&back);
    }, 0);
    static volatile int is_back;
    getcontext(&back);
    if (!is_back++) setcontext(&fiber);
}

/// A timer switches between two fibers, wherever they are.
static void preempted(void) {
    static ucontext_t fibers[2];
    static volatile int running, is_done;
    static char stack[1 << 16];
    getcontext(&fibers[1]);
    fibers[1].uc_stack = {stack, 0, sizeof stack};
    // A signal in the middle of the first switch would overwrite the context that is being loaded.
    sigfillset(&fibers[1].uc_sigmask);
    makecontext(&fibers[1], [] {
        sigset_t none;
        sigemptyset(&none), sigprocmask(SIG_SETMASK, &none, 0);
        for (;;) sink = t_calls(t_tiny(sink));
    }, 0);
    interrupt_often([](int) {
        if (is_done && !running) return;
        running = !running;
        swapcontext(&fibers[!running], &fibers[running]);
    });
    long sum = 0;
    for (long round = 0; round < 20000; round++) sum += t_calls(t_tiny(round));
    is_done = 1;
    interrupt_often(SIG_IGN);
    printf("%ld\n", sum);
}

TRACED void t_spawn(void) {
    if (!vfork()) t_loop(1), execl("/bin/true", "true", nullptr);
    wait(0);
}

static void children(void) {
    for (long round = 0; round < 2000; round++) sink = t_tail(t_tiny(round));
    t_spawn();
    if (!fork()) {
        for (long round = 0; round < 100; round++) sink = t_tail(round) + 1;
        exit(0);
    }
    wait(0);
}

/// A thread is blocked in a write while the probes turn hot.
static void blocked_write(void) {
    static char bytes[1 << 20];
    int ends[2];
    if (pipe(ends)) return;
    std::thread writer([&] { printf("wrote %ld\n", write(ends[1], bytes, sizeof bytes)), close(ends[1]); });
    usleep(50000);
    for (long round = 0; round < 5000; round++) sink = t_tiny(round);
    for (char some[4096]; read(ends[0], some, sizeof some) > 0;);
    writer.join();
}

/// Each thread calls a function twice from one place, with another number of moves in between.
static void sleepers(void) {
    std::atomic<int> calls{0}, is_done{0};
    std::vector<std::thread> all;
    for (auto hot : {t_calls, t_pointer, t_loop, t_switch}) {
        int before = calls;
        all.emplace_back([&] {
            for (volatile int round = 0; round < 2; round = round + 1)
                for (sink = t_tiny(1), calls++; !is_done;) usleep(1000);
        });
        while (calls == before) usleep(1000);
        if (hot != t_switch)
            for (long round = 0; round < 2000; round++) sink = hot(round);
    }
    is_done = 1;
    for (auto &thread : all) thread.join();
}

static void short_threads(void) {
    for (long round = 0; round < 400; round++) std::thread([=] { sink = t_tiny(t_tiny(round)); }).join();
}

int main(int count, char **words) {
    auto is = [&](const char *name) { return !strcmp(words[1], name); };
    if (is("threads")) threads(atoi(words[2]));
    if (is("handlers")) handlers();
    if (is("escapes")) escapes();
    if (is("backtraces")) backtraces();
    if (is("faults")) faults();
    if (is("vectors") && HAS_VECTORS) vectors(0), std::thread(vectors, nullptr).join();
    if (is("small-stack")) small_stack();
    if (is("sleepers")) sleepers();
    if (is("preempted")) preempted();
    if (is("children")) children();
    if (is("blocked-write")) blocked_write();
    if (is("short-threads")) short_threads();
    return 0;
}
