// x86-64.
#pragma once

/// Returns the result, or a negative errno. The fifth and sixth arguments are -1 and 0, as an anonymous mmap needs.
static long system_call(long number, long first, long second, long third, long fourth) {
    register long r10 __asm__("r10") = fourth, r8 __asm__("r8") = -1, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
}
