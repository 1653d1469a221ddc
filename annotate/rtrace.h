/* Annotations for rtrace, in C and C++. SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Each annotation is a `nop` with a USDT note, and there is nothing to link. `rtrace run` traces them without any
 * option. If RTRACE_DISABLE is defined, or on a platform that rtrace does not support, they compile to nothing.
 *
 *     rtrace_begin(name), rtrace_end(name)    a region; regions must nest, and end on the thread that began them
 *     RTRACE_SCOPE(name);                     a region from here to the end of the block
 *     rtrace_marker(name)                     a point in time
 *     rtrace_counter(name, value)             sets an integer counter; rtrace_real_counter takes a double
 *     rtrace_off(), rtrace_on()               switch the recording of this process and its later children
 *     RTRACE_FUNCTION void solve(void) {...}  trace this function
 *
 * A name is read when the annotation runs, up to its NUL or 239 bytes.
 */
#ifndef RTRACE_H
#define RTRACE_H

#include <stdint.h>
#include <string.h>

#if defined(__GNUC__) && (defined(__x86_64__) || defined(__aarch64__)) && defined(__linux__) && !defined(RTRACE_DISABLE)

/* On x86-64, a second, longer `nop` leaves room for a jump. */
#ifdef __x86_64__
#define RTRACE_PADDING_ ".byte 0x0f, 0x1f, 0x40, 0x00\n"
#define RTRACE_MINUS_ONE_ "$-1"
#else
#define RTRACE_PADDING_ ""
#define RTRACE_MINUS_ONE_ "-1"
#endif

/* Tells rtrace to look for RTRACE_FUNCTION in this file. */
__asm__(".pushsection .rtrace, \"\", @progbits\n.byte 1\n.popsection");

/* Both attributes put no-op instructions at the function's start, by which rtrace recognises it. Before version 13, g++
 * cannot link inline functions and templates that have patchable_function_entry. */
#if defined(__cplusplus) && !defined(__clang__) && __GNUC__ < 13 && defined(__x86_64__)
#define RTRACE_FUNCTION __attribute__((noinline, ms_hook_prologue))
#else
#define RTRACE_FUNCTION __attribute__((noinline, patchable_function_entry(3)))
#endif

/* The note shares its function's section group, so that the linker keeps or discards both. */
#define RTRACE_PROBE_(probe, arguments, ...)                                     \
    __asm__ __volatile__(                                                        \
        "871: nop\n"                                                             \
        RTRACE_PADDING_                                                          \
        ".pushsection .note.stapsdt, \"?\", @note\n"                             \
        ".balign 4\n"                                                            \
        ".long 8, 873f - 872f, 3\n"                                              \
        ".asciz \"stapsdt\"\n"                                                   \
        "872: .quad 871b, _.stapsdt.base, 0\n"                                   \
        ".asciz \"rtrace\", \"" probe "\", \"" arguments                         \
        "\"\n"                                                                   \
        "873: .balign 4\n"                                                       \
        ".popsection\n"                                                          \
        ".ifndef _.stapsdt.base\n"                                               \
        ".pushsection .stapsdt.base, \"aG\", @progbits, .stapsdt.base, comdat\n" \
        ".weak _.stapsdt.base\n"                                                 \
        ".hidden _.stapsdt.base\n"                                               \
        "_.stapsdt.base: .byte 0\n"                                              \
        ".popsection\n"                                                          \
        ".endif"                                                                 \
        :                                                                        \
        : __VA_ARGS__                                                            \
        : "memory")

#else
#define RTRACE_FUNCTION
#define RTRACE_PROBE_(probe, arguments, ...) ((void)0)
#endif

#ifdef __GNUC__
#define RTRACE_INLINE_ static __inline__ __attribute__((always_inline, unused))
#else
#define RTRACE_INLINE_ static inline
#endif

/* A probe's arguments are the name, the name's length or -1 if it ends in a NUL, and the value. */
#define RTRACE_NAMED_(probe) \
    (void)name;              \
    RTRACE_PROBE_(probe, "8@%0 -8@" RTRACE_MINUS_ONE_, "r"(name))
#define RTRACE_VALUED_(probe, bits) \
    (void)name, (void)bits;         \
    RTRACE_PROBE_(probe, "8@%0 -8@" RTRACE_MINUS_ONE_ " -8@%1", "r"(name), "r"(bits))

RTRACE_INLINE_ void rtrace_begin(const char *name) { RTRACE_NAMED_("region_begin"); }
RTRACE_INLINE_ void rtrace_end(const char *name) { RTRACE_NAMED_("region_end"); }
RTRACE_INLINE_ void rtrace_marker(const char *name) { RTRACE_NAMED_("marker"); }
RTRACE_INLINE_ void rtrace_counter(const char *name, int64_t value) { RTRACE_VALUED_("counter", value); }
RTRACE_INLINE_ void rtrace_on(void) { RTRACE_PROBE_("on", "", "i"(0)); }
RTRACE_INLINE_ void rtrace_off(void) { RTRACE_PROBE_("off", "", "i"(0)); }

RTRACE_INLINE_ void rtrace_real_counter(const char *name, double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    RTRACE_VALUED_("real_counter", bits);
}

RTRACE_INLINE_ const char *rtrace_begin_scope_(const char *name) {
    rtrace_begin(name);
    return name;
}

RTRACE_INLINE_ void rtrace_end_scope_(const char *const *name) { rtrace_end(*name); }

#define RTRACE_JOIN_(first, second) first##second
#define RTRACE_GUARD_(line) RTRACE_JOIN_(rtrace_scope_, line)

#ifdef __GNUC__
/* The name must stay valid until the block ends. In C++, an exception ends the region too. */
#define RTRACE_SCOPE(name)                                                                          \
    const char *const RTRACE_GUARD_(__LINE__) __attribute__((cleanup(rtrace_end_scope_), unused)) = \
        rtrace_begin_scope_(name)
#else
#define RTRACE_SCOPE(name) ((void)(name))
#endif

#endif
