// SPDX-License-Identifier: MIT OR GPL-2.0
// The two programs that sit on MPI's functions. Only a thread's outermost call is the user's, and is recorded.
#pragma once
#include "callers.h"
#include "stops.h"
#include "results.h"
#include "switches.h"

union cookie_bits {
    __u64 bits;
    struct cookie cookie;
};

static __always_inline struct cookie count_trap(struct thread *thread, struct registers *registers) {
    struct cookie cookie = (union cookie_bits){bpf_get_attach_cookie(registers)}.cookie;
    thread->tally.traps++;
    thread->tally.steps += (cookie.library & SITE_STEPPED) != 0;
    return cookie;
}

/// Whether the open call's frame is still there, or an exception or `longjmp` has carried the thread out of it.
__noinline int is_nested(struct thread *thread, __u64 sp, __u32 call) {
    if (!thread || sp > thread->call.sp) return 0;
    __u64 found = read_word(thread->call.sp);
    struct task_struct *task = bpf_get_current_task_btf();
    // A return probe replaces the return address by that of the kernel's trampoline.
    if (found && found - BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr) < PAGE_BYTES) return 1;
    // At the same depth, another function is a tail call, and the same one is the caller trying again.
    return found == thread->call.return_address && (sp < thread->call.sp || call != thread->call.id);
}

__noinline int abandon_call(struct thread *thread) {
    WITH_PLAN(thread, 0);
    thread->now = bpf_ktime_get_ns();
    if (!thread->call.announced) write_enter(thread, plan);
    write_leave(thread, 0, OUTCOME_UNWOUND);
    return 0;
}

/// A return probe hides the caller from the unwinder. The recorder replaces those before the callback can throw.
__noinline int report_hazard(struct thread *thread) {
    WITH_PLAN(thread, 0);
    struct settings *config = entry(&settings, 0);
    if (!config || config->hazards & plan->hazard) return 0;
    if (plan->at.errhandler != ABSENT) {
        __u64 handler = handle_in(library, argument(thread, plan->at.errhandler));
        for (int at = 0; at < 3; at++)
            if (handler == resolve(thread, &library->plain_errhandlers[at])) return 0;
    }
    return notify(&(struct notice){.reason = REASON_HAZARD, .detail = plan->hazard});
}

/// The return address and the stack's arguments come in one read. The former takes the last register's place.
static __always_inline __u64 read_stack(struct open_call *call, const struct plan *plan) {
    __u64 *stack = &call->arguments[REGISTER_ARGUMENTS - 1];
    __u64 words = plan->arguments > REGISTER_ARGUMENTS ? plan->arguments - REGISTER_ARGUMENTS : 0;
    opaque(words);
    if (words > 1) {
        read_user(stack, 8 + (words & 7) * 8, call->sp);
        return *stack;
    }
    // A hardened kernel checks a read into a map at length, and one onto the stack hardly at all.
    __u64 near[2] = {};
    read_user(near, 8 + words * 8, call->sp);
    stack[1] = near[1];
    return near[0];
}

static __always_inline void enter(struct thread *thread, struct registers *registers) {
    struct cookie cookie = count_trap(thread, registers);
    struct settings *config = entry(&settings, 0);
    struct plan *plan = entry(&plans, cookie.call);
    struct library *library = entry(&libraries, cookie.library % MAX_LIBRARIES);
    struct open_call *call = &thread->call;
    if (!config || !plan || !library) return;
    if (cookie.library & SITE_WAIT) {
        thread->awaited_request = read_word(registers->di);
        return;
    }
    if (call->sp) {
        if (is_nested(thread, registers->sp, cookie.call)) return;
        abandon_call(thread);
    }
    call->sp = registers->sp;
    call->id = cookie.call;
    call->library = cookie.library % MAX_LIBRARIES;
    call->load_address = registers->ip - cookie.address;
    call->announced = 0;
    // At an earlier call, the process may still have been initialising MPI.
    int writes_world = config->is_attached && !thread->has_written_world && plan->at.comm != ABSENT;
    if (writes_world || (config->is_attached && !thread->has_checked_layouts)) {
        thread->has_checked_layouts = 1;
        check_layouts(thread, 0);
    }

    call->return_address = call->origin.caller = read_stack(call, plan);
    if (config->has_bindings) skip_bindings(thread, registers->bp);
    copy_register_arguments(call->arguments, registers);
    read_inputs(thread, library, plan);
    if (plan->hazard) report_hazard(thread);
    if (plan->at.send_buffer != ABSENT && plan->at.status != ABSENT) prepare_exchange(thread);

    call->entered = thread->now = bpf_ktime_get_ns();
    call->origin.place = place_of(call->sp) | (is_paused(thread, config) ? PLACE_HIDDEN : 0);
    if (config->metrics_bytes) read_metrics(thread, &call->metrics);
    if (!plan->poll || writes_world) write_enter(thread, plan);
    if (writes_world) thread->has_written_world = 1, write_world(thread);
}

static __always_inline void leave(struct thread *thread, struct registers *registers) {
    __u64 now = bpf_ktime_get_ns();
    __u16 site = count_trap(thread, registers).library;
    struct plan *plan = entry(&plans, thread->call.id);
    if (!plan || thread->call.sp != registers->sp - (site & (SITE_RET | SITE_JUMP) ? 0 : 8)) return;
    thread->now = now;

    enum outcome outcome = site & SITE_JUMP ? OUTCOME_JUMPED : OUTCOME_RETURNED;
    finish_call(thread, plan, registers->ax, outcome);
}

#define PROBE(name, work)                                              \
    SEC(PROBE_SECTION) int name(struct registers *registers) {         \
        struct thread *thread = thread_of(bpf_get_current_task_btf()); \
        if (!thread) return 0;                                         \
        thread->version++;                                             \
        fence();                                                       \
        work(thread, registers);                                       \
        fence();                                                       \
        thread->version++;                                             \
        if (thread->needs_room) wait_for_room(thread);                 \
        return 0;                                                      \
    }

PROBE(on_enter, enter)
/// Runs as a return probe, or on each of a function's exits.
PROBE(on_leave, leave)
