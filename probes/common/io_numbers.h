// SPDX-License-Identifier: MIT OR GPL-2.0
// Tells from a system call's number which `io_call` it is. The recorder reads the numbers too.
#pragma once
#include ARCH_SYSTEM_CALLS_HEADER
#include "io_records.h"

static inline __attribute__((always_inline)) enum io_call io_call_of(__u64 number) {
    switch (number) {
#define CASE(number, call) \
    case number:           \
        return IO_##call;
        IO_CALLS(CASE)
#undef CASE
    }
    return IO_NONE;
}

#define NUMBER_AS_TEXT(number, call) #number " "
/// The numbers alone, each followed by a space.
__attribute__((unused)) static const char *const IO_CALL_NUMBERS = IO_CALLS(NUMBER_AS_TEXT);
