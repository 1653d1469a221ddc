// SPDX-License-Identifier: MIT OR GPL-2.0
// The two programs that sit on MPI's functions. Only a thread's outermost call is the user's, and is recorded.
#pragma once
#include "callers.h"
#include "checks.h"
#include "hold.h"
#include "outputs.h"
#include "requests.h"
#include "switches.h"

/// Fruitless polls are folded while they follow each other this closely, for this long at most.
#define POLL_GAP_NS 10000
#define POLL_SPAN_NS 1000000000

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

/// Replaces the arguments that may mean nothing by the time the call returns.
static __always_inline void read_inputs(struct thread *thread, const struct library *library, const struct plan *plan) {
    __u64 *arguments = thread->call.arguments;
    for (int nth = 0; nth < MAX_TYPES && plan->types[nth] != ABSENT; nth++)
        arguments[plan->types[nth] & 15] = type_size(thread, library, argument(thread, plan->types[nth]));
    if (plan->at.consumed != ABSENT)
        arguments[plan->at.consumed & 15] = read_handle(library, argument(thread, plan->at.consumed));
    if (plan->at.op != ABSENT && handle_in(library, argument(thread, plan->at.op)) == resolve(thread, &library->no_op))
        arguments[plan->at.op & 15] = 0;
    if (plan->selection) save_handles(thread);
    if (plan->hazard) report_hazard(thread);
}

static __always_inline void enter(struct thread *thread, struct registers *registers) {
    struct cookie cookie = count_trap(thread, registers);
    struct settings *config = entry(&settings, 0);
    struct plan *plan = entry(&plans, cookie.call);
    struct library *library = entry(&libraries, cookie.library % MAX_LIBRARIES);
    struct open_call *call = &thread->call;
    if (!config || !plan || !library) return;
    if (call->sp) {
        if (is_nested(thread, registers->sp, cookie.call)) return;
        abandon_call(thread);
    }
    call->sp = registers->sp;
    call->id = cookie.call;
    call->library = cookie.library % MAX_LIBRARIES;
    call->load_address = registers->ip - cookie.address;
    call->announced = 0;
    if (config->is_attached && !thread->has_checked_layouts) {
        thread->has_checked_layouts = 1;
        check_layouts(thread, 0);
    }

    // The return address and the stack's arguments come in one read, into the place of the last register's.
    __u64 *stack = &call->arguments[REGISTER_ARGUMENTS - 1];
    __u64 words = plan->arguments > REGISTER_ARGUMENTS ? plan->arguments - REGISTER_ARGUMENTS : 0;
    opaque(words);
    read_user(stack, 8 + (words & 7) * 8, call->sp);
    call->return_address = call->origin.caller = *stack;
    if (config->has_bindings) skip_bindings(thread, registers->bp);
    copy_register_arguments(call->arguments, registers);
    read_inputs(thread, library, plan);

    call->entered = thread->now = bpf_ktime_get_ns();
    call->origin.place = place_of(call->sp) | (is_paused(thread, config) ? PLACE_HIDDEN : 0);
    if (config->metrics_bytes) read_metrics(thread, &call->metrics);
    if (!plan->poll) write_enter(thread, plan);
}

static __always_inline int is_fruitless(const struct thread *thread, const struct plan *plan) {
    if (plan->at.flag != ABSENT) return !read_int(argument(thread, plan->at.flag));
    return plan->selection == SELECTION_SOME && !read_int(argument(thread, plan->at.index));
}

static __always_inline void fold_poll(struct thread *thread, const struct plan *plan) {
    struct polls *polls = &thread->tally.polls;
    __u64 entered = thread->call.entered;
    if (polls->count && (entered - polls->last > POLL_GAP_NS || thread->now - polls->first > POLL_SPAN_NS))
        write_polls(thread);
    if (!polls->count) *polls = (struct polls){.first = entered};
    polls->last = thread->now;
    polls->busy += thread->now - entered;
    polls->functions |= plan->poll;
    polls->count++;
}

__noinline int write_results(struct thread *thread, __s32 result) {
    WITH_PLAN(thread, 0);
    if (plan->selection) write_requests(thread, result);
    if (result) return 0;
    if (plan->duty == DUTY_INITIALISE) initialise(thread);
    if (plan->duty == DUTY_PREPARE_RECEIVE) note_persistent_receive(thread);
    if (!plan->selection && plan->at.status != ABSENT) write_status(thread);
    for (__u32 index = 0; index < MAX_OUTPUTS && index < plan->output_count; index++) write_output(thread, index);
    return 0;
}

static __always_inline void leave(struct thread *thread, struct registers *registers) {
    __u64 now = bpf_ktime_get_ns();
    __u16 site = count_trap(thread, registers).library;
    struct plan *plan = entry(&plans, thread->call.id);
    if (!plan || thread->call.sp != registers->sp - (site & (SITE_RET | SITE_JUMP) ? 0 : 8)) return;
    thread->now = now;

    enum outcome outcome = site & SITE_JUMP ? OUTCOME_JUMPED : OUTCOME_RETURNED;
    __s32 result = registers->ax;
    int fruitless = outcome == OUTCOME_RETURNED && !result && is_fruitless(thread, plan);
    if (fruitless && !thread->call.announced) {
        if (!(thread->call.origin.place & PLACE_HIDDEN)) fold_poll(thread, plan);
    } else {
        if (!thread->call.announced) write_enter(thread, plan);
        int has_results = plan->selection || plan->duty || plan->output_count || plan->at.status != ABSENT;
        if (has_results && outcome == OUTCOME_RETURNED && !fruitless) write_results(thread, result);
        write_leave(thread, result, outcome);
    }
    thread->call.sp = 0;
}

#define PROBE(name, work)                                              \
    SEC("uprobe.s") int name(struct registers *registers) {            \
        struct thread *thread = thread_of(bpf_get_current_task_btf()); \
        if (!thread) return 0;                                         \
        thread->version++;                                             \
        fence();                                                       \
        work(thread, registers);                                       \
        fence();                                                       \
        thread->version++;                                             \
        return 0;                                                      \
    }

PROBE(on_enter, enter)
/// Runs as a return probe, or on each of a function's exits.
PROBE(on_leave, leave)
