// Calls a function for each byte of its input, and echoes the byte.
#include <unistd.h>

static char byte;

void step(void) { write(1, &byte, 1); }

int main(void) {
    while (read(0, &byte, 1) == 1) step();
}
