// Calls a function of one of five shapes, and prints the nanoseconds that a call took. usage: shapes FUNCTION CALLS
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define SHAPE extern "C" __attribute__((noipa))

static volatile long sink;

/// This function has no instruction that the kernel emulates.
SHAPE long tiny(long value) { return value + 1; }

/// Every callee of this function is known.
SHAPE long closed(long value) { return value * tiny(value); }

static long (*volatile unknown)(long) = tiny;

/// It may throw, and ends soon after a branch.
SHAPE long checked(long value) {
    long result = value * unknown(value);
    if (result < 0) throw result;
    return result;
}

/// It may throw, and ends soon after a call.
SHAPE long opaque(long value) { return value * unknown(value); }

/// It ends in a jump to a function that is not traced.
SHAPE long passes(long value) { return unknown(value); }

int main(int, char **words) {
    auto is = [&](const char *name) { return !std::strcmp(words[1], name); };
    long (*volatile function)(long) =
        is("tiny") ? tiny : is("closed") ? closed : is("checked") ? checked : is("opaque") ? opaque : passes;
    long calls = std::atol(words[2]);
    auto start = std::chrono::steady_clock::now();
    for (long call = 0; call < calls; call++) sink = function(call);
    std::printf("%.1f\n",
                std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / calls);
}
