// Each annotation, in C or C++. usage: annotated [overlap | fork]
#include <rtrace.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int sink;

RTRACE_FUNCTION static void marked(void) { sink++; }

__attribute__((noinline)) static void plain(void) { sink++; }

#ifdef __cplusplus
template <class Number>
RTRACE_FUNCTION Number twice(Number number) {
    RTRACE_SCOPE("thrown");
    if (sink) throw number;
    return 2 * number;
}

static void in_cpp() try { twice(sink); } catch (int) {
}
#else
static void in_cpp(void) {}
#endif

RTRACE_FUNCTION void bare(const char *name) { rtrace_begin(name), rtrace_end(name); }

static void overlap(void) {
    rtrace_begin("first"), rtrace_begin("second"), rtrace_end("first"), rtrace_end("second");
    rtrace_end("never begun");
    rtrace_begin("never ended");
}

static void switch_in_parent(void) {
    rtrace_off();
    if (!fork()) {
        marked(), rtrace_on(), marked();
        _exit(0);
    }
    wait(NULL);
    marked();
}

int main(int argc, char **argv) {
    if (argc > 1) {
        argv[1][0] == 'o' ? overlap() : switch_in_parent();
        return 0;
    }
    RTRACE_SCOPE("whole");
    for (int step = 0; step < 2; step++) {
        char name[300];
        snprintf(name, sizeof name, step ? "%0280d" : "étape %d", step);
        rtrace_begin(name);
        marked(), plain();
        rtrace_counter("pool", -5 + 10 * step);
        rtrace_end(name);
    }
    rtrace_real_counter("residual", 0.25);
    rtrace_marker("checkpoint");
    rtrace_off();
    marked(), rtrace_marker("hidden"), rtrace_begin("hidden");
    rtrace_on();
    marked(), rtrace_end("hidden");
    bare(argv[0]);
    in_cpp();
    printf("%d\n", sink);
}
