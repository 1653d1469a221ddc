// Sleeps ten thousand times, for as many context switches.
#include <unistd.h>

__attribute__((noinline)) void nap(void) {
    for (int nth = 0; nth < 10000; nth++) usleep(100);
}

int main(void) { nap(); }
