/* The probes behind rtrace.f90, since Fortran has no inline asm. SPDX-License-Identifier: MIT OR Apache-2.0 */
#include "rtrace.h"

#define NAMED(function, probe)                                      \
    void function(const char *name, int64_t length) {               \
        (void)name, (void)length;                                   \
        RTRACE_PROBE_(probe, "8@%0 -8@%1", "r"(name), "r"(length)); \
    }

#define VALUED(function, probe)                                                      \
    void function(const char *name, int64_t length, int64_t bits) {                  \
        (void)name, (void)length, (void)bits;                                        \
        RTRACE_PROBE_(probe, "8@%0 -8@%1 -8@%2", "r"(name), "r"(length), "r"(bits)); \
    }

NAMED(rtrace_fortran_begin, "region_begin")
NAMED(rtrace_fortran_end, "region_end")
NAMED(rtrace_fortran_marker, "marker")
VALUED(rtrace_fortran_counter, "counter")
VALUED(rtrace_fortran_real_counter, "real_counter")

void rtrace_fortran_on(void) { rtrace_on(); }
void rtrace_fortran_off(void) { rtrace_off(); }
