// SPDX-License-Identifier: MIT OR GPL-2.0
// Declares what each processor's headers write in assembly.
#pragma once
#include "thread_buffer.h"

#define STUB_BYTES 16
#define TEXT(value) #value
#define NUMBER(value) TEXT(value)

#define system_call_with(number, a, b, c, d, e, f, ...) \
    raw_system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define system_call(...) system_call_with(__VA_ARGS__, 0, 0, 0, 0, 0, 0)

/// One stub for each hook. It calls `intercept` with the hook's number and the `saved_call`.
extern const char stubs[MAX_HOOKS][STUB_BYTES] __attribute__((visibility("hidden")));

/// This library's functions, whichever file the names `vfork` and `sigaltstack` resolve to.
extern const char own_vfork[] __attribute__((visibility("hidden"))), own_sigaltstack[] __attribute__((visibility("hidden")));

/// The exported functions. The assembler's macro `forward` takes a name, the C function that says where to continue,
/// and whether that gets the name as its argument.
#define FORWARDED_FUNCTIONS                                                                                       \
    ".irp name, MPI_Init, PMPI_Init, MPI_Init_thread, PMPI_Init_thread, MPI_Session_init, PMPI_Session_init\n" \
    "  forward \\name, prepare, 1\n"                                                                              \
    ".endr\n"                                                                                                     \
    "forward dlsym, prepare_lookup\n"                                                                             \
    "forward vfork, prepare_vfork\n"                                                                              \
    "forward sigaltstack, prepare_signal_stack\n"

/// Calls `call_keeping_vector_registers` on the stack that ends at `top`. That stack begins with AREA_MAGIC and the
/// former stack pointer, by which the recorder finds the thread's own stack.
void call_on_stack(void (*work)(void *), void *argument, void *top) __attribute__((visibility("hidden")));

/// Calls `on_hook`, and preserves all general registers and the condition flags.
extern const char hook_handler[] __attribute__((visibility("hidden")));
