// Leaves its processor ten thousand times.
#include <unistd.h>

__attribute__((noinline)) void nap(void) {
    for (int nth = 0; nth < 10000; nth++) usleep(100);
}

int main(void) { nap(); }
