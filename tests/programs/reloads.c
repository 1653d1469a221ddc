// Copies one plugin after another to the same file, and runs it. Built with -DPLUGIN it is one of the plugins.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifdef PLUGIN
__thread int count;

#ifdef SECOND
long padding(long value) { return value * 0x1122334455667788 + 0x1122334455667799; }
#endif

__attribute__((noipa)) int t_count(void) { return ++count; }
__attribute__((noipa)) int t_nap(void) { return usleep(1000); }

int t_run(void) {
    t_nap(), t_nap();
#pragma omp parallel num_threads(1)
    usleep(1);
    return t_count() + 1;
}
#else
int main(void) {
    for (int round = 0; round < 3; round++) {
        if (system(round == 1 ? "cp second plugin" : "cp first plugin")) return 1;
        void *plugin = dlopen("./plugin", RTLD_NOW);
        printf("%d\n", ((int (*)(void))dlsym(plugin, "t_run"))());
        dlclose(plugin);
    }
}
#endif
