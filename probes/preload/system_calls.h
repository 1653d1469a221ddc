// SPDX-License-Identifier: MIT OR GPL-2.0
// Follows system calls without eBPF, through hooks before and after them in the C library. Those see the calls that
// the library makes for itself too, as for `fprintf`. The kernel leaves the arguments in their registers,
// unless the result replaces the first.
#pragma once
#include "files.h"

#include "io.h"
#include "io_numbers.h"

#define NESTED_SYSTEM_CALLS 4

/// The calls in progress. A signal handler may make more, and may never return, so this is a ring.
static __thread struct {
    struct pending_call {
        struct system_call open;
        /// The address of the hook after the call.
        __u64 end;
        __u64 first_argument;
    } all[NESTED_SYSTEM_CALLS];
    __u8 next;
} system_calls;

static struct thread *thread_for_hook(void);

static __always_inline struct system_arguments system_arguments_in(const struct registers *registers) {
    return (struct system_arguments){{system_call_argument(registers, 0), system_call_argument(registers, 1),
                                      system_call_argument(registers, 2), system_call_argument(registers, 3),
                                      system_call_argument(registers, 4)}};
}

/// Returns null if nothing is to be recorded.
static __always_inline struct thread *begin_records(void) {
    struct thread *thread = thread_for_hook();
    if (!thread || is_paused(thread) || !(thread = claim_buffer(thread))) return 0;
    thread->now = read_clock(&thread->clock);
    return thread;
}

static __always_inline void begin_system_call(const struct registers *registers, struct site_cookie site, __u64 address) {
    union {
        __u32 bits;
        struct system_call_site all;
    } subject = {site.subject};
    __u32 number = subject.all.number, first_at = subject.all.first_register;
    enum io_call call = io_call_of(number & IN_REGISTER ? (__u32)register_value(registers, number) : number);
    struct pending_call pending = {{.call = call}, address + subject.all.distance, register_value(registers, first_at)};
    __u32 first = pending.first_argument;
    struct thread *thread = is_followed_call(call, control_block->followed) ? begin_records() : 0;
    if (thread) {
        if (call == IO_CLOSE && first_at != NO_REGISTER) {
            write_deferred_records(thread);
            describe_descriptor(thread, first, &pending.open, 0);
            thread->now = read_clock(&thread->clock);
        }
        pending.open.since = thread->now;
        end_update(thread);
    }
    // This comes before the call, since another thread may get the same descriptor at once.
    if (call == IO_CLOSE) fetch_add_relaxed(first_at == NO_REGISTER ? &other_closes : &closes[first % COUNTED_DESCRIPTORS], 1);
    __u8 slot = system_calls.next++;
    signal_fence();
    system_calls.all[slot % NESTED_SYSTEM_CALLS] = pending;
}

static __always_inline void end_system_call(const struct registers *registers, __u64 address) {
    struct system_call open = {};
    struct system_arguments arguments = system_arguments_in(registers);
    for (__u8 back = 1; back <= NESTED_SYSTEM_CALLS; back++) {
        struct pending_call *pending = &system_calls.all[(__u8)(system_calls.next - back) % NESTED_SYSTEM_CALLS];
        if (pending->end != address) continue;
        open = pending->open, pending->end = 0;
        if (!KEEPS_FIRST_ARGUMENT) arguments.all[0] = pending->first_argument;
        signal_fence();
        system_calls.next -= back;
        break;
    }
    if (open.call == IO_REPLACE_DESCRIPTORS) fetch_add_relaxed(&other_closes, 1);
    int releases = open.call == IO_FUTEX && is_mutex_call(&arguments, MUTEX_RELEASED);
    struct thread *thread;
    if (!open.since || !(releases || may_have_record(&open, &arguments, return_value(registers))) || !(thread = begin_records()))
        return;
    // A release has the time of the call's start, which is before the other thread wakes.
    if (releases)
        thread->now = open.since, write_mutex(thread, MUTEX_RELEASED, arguments.all[0], 0);
    else
        write_system_call(thread, &open, &arguments, return_value(registers), control_block->followed);
    thread->tally.traps += 2;
    end_update(thread);
}

/// One hook may end a call, and begin the next.
static __attribute__((noinline)) void handle_system_call(const struct registers *registers, struct site_cookie site,
                                                         __u64 address) {
    if (site.ends) end_system_call(registers, address);
    if (site.begins) begin_system_call(registers, site, address);
}
