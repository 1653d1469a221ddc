// The program that the unit tests of the ELF readers compile.
#include <stdio.h>

volatile int calls;

static inline __attribute__((always_inline)) void count(void) { calls++; }

static __attribute__((noinline)) int report(const char *text) { return puts(text) + 1; }

__attribute__((noinline)) int solve(const char *text) {
    count();
    return report(text) + 1;
}

int (*callback)(const char *) = report;

// A USDT note for a probe at `address`, without a base or a semaphore.
#define NOTE(name, address)                        \
    ".pushsection .note.stapsdt, \"\", \"note\"\n" \
    ".balign 4\n"                                  \
    ".long 8, 3f - 2f, 3\n"                        \
    ".asciz \"stapsdt\"\n"                         \
    "2: .quad " address                            \
    ", 0, 0\n"                                     \
    ".asciz \"sample\", \"" name                   \
    "\", \"-4@7\"\n"                               \
    "3: .balign 4\n"                               \
    ".popsection\n"

int main(int argc, char **argv) {
    // The linker gives a probe in discarded code the address 0.
    __asm__ volatile("1: nop\n" NOTE("start", "1b") NOTE("discarded", "0"));
    return solve(argv[0]);
}
