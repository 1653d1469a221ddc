// A program in parts. Built with -DPLUGIN it is a library; otherwise it loads the one that its argument names.
#include <dlfcn.h>
#include <stdio.h>

static volatile int sink;

#ifdef PLUGIN
__attribute__((noinline)) static void solve_inner(void) { sink++; }

void solve_plugin(void) {
    solve_inner();
    sink++;
}
#else
__attribute__((noinline)) static void solve_row(void) { sink++; }

__attribute__((noinline)) void solve_all(int rows) {
    for (int row = 0; row < rows; row++) solve_row();
    sink++;
}

int main(int argc, char **argv) {
    solve_all(2 + sink);
    if (argc > 1) ((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "solve_plugin"))();
    printf("%d\n", sink);
}
#endif
