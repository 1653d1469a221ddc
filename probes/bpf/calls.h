// SPDX-License-Identifier: MIT OR GPL-2.0
// The entry and return probes on MPI's functions. Only a thread's outermost call is recorded: nested ones are MPI's
// own.
#pragma once
#include "callers.h"
#include "probe.h"
#include "results.h"
#include "returns.h"
#include "stops.h"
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

/// Whether the open call's frame still exists. If not, an exception or `longjmp` has taken the thread out of that call.
__noinline int is_nested(struct thread *thread, __u64 sp, __u32 call, __u64 frame, __u64 link) {
    // The verifier wants all arguments to be set, but callers leave out those that a function does not use.
    hide_value(frame);
    hide_value(link);
    if (!thread || sp > thread->call.sp) return 0;
    __u64 found = stored_return_address(&thread->call, sp, frame, link, thread->has_frame_records);
    struct task_struct *task = bpf_get_current_task_btf();
    // A return probe has replaced the return address with that of the kernel's trampoline. That can lie above
    // USER_ADDRESS_END, so its high bits are dropped like those of `found`.
    __u64 trampoline = without_signature(BPF_CORE_READ(task, mm, uprobes_state.xol_area, vaddr));
    if (found && found - trampoline < PAGE_BYTES) return 1;
    // At the same depth, a different function is a tail call, while the same function is a new call from the same
    // caller.
    return found == thread->call.return_address && (sp < thread->call.sp || call != thread->call.id);
}

/// Closes the open call, which an exception or `longjmp` has left.
__noinline int abandon_call(struct thread *thread) {
    WITH_PLAN(thread, 0);
    thread->now = bpf_ktime_get_ns();
    if (!thread->call.announced) write_enter(thread, plan);
    write_leave(thread, 0, OUTCOME_UNWOUND);
    return 0;
}

/// A return probe hides the caller from the unwinder, so the recorder must replace return probes before a callback can
/// throw.
__noinline int report_hazard(struct thread *thread) {
    WITH_PLAN(thread, 0);
    struct settings *config = array_entry(&settings, 0);
    if (!config || config->hazards & plan->hazard) return 0;
    if (plan->at.errhandler != ABSENT) {
        __u64 handler = handle_in(library, argument(thread, plan->at.errhandler));
        for (int at = 0; at < 3; at++)
            if (handler == resolve(thread, &library->plain_errhandlers[at])) return 0;
    }
    return notify_recorder(&(struct notice){.reason = REASON_HAZARD, .detail = plan->hazard});
}

static __always_inline void enter(struct thread *thread, struct registers *registers) {
    struct cookie cookie = count_trap(thread, registers);
    struct settings *config = array_entry(&settings, 0);
    struct plan *plan = array_entry(&plans, cookie.call);
    struct library *library = array_entry(&libraries, cookie.library % MAX_LIBRARIES);
    struct open_call *call = &thread->call;
    if (!config || !plan || !library) return;
    if (cookie.library & SITE_WAIT) {
        thread->awaited_request = read_word(argument_register(registers, 0));
        return;
    }
    if (call->sp) {
        if (is_nested(thread, entry_slot(registers), cookie.call, frame_pointer(registers), link_register(registers))) return;
        abandon_call(thread);
    }
    call->sp = entry_slot(registers);
    thread->has_frame_records = cookie.library & SITE_FRAME_RECORDS;
    call->id = cookie.call;
    call->library = cookie.library % MAX_LIBRARIES;
    call->load_address = instruction_pointer(registers) - cookie.address;
    call->announced = 0;
    // After an attach, wait for a call on a communicator: at an earlier call, MPI may not have been initialised yet.
    int writes_world = config->is_attached && !thread->has_written_world && plan->at.comm != ABSENT;
    if (writes_world || (config->is_attached && !thread->has_checked_layouts)) {
        thread->has_checked_layouts = 1;
        check_layouts(thread, 0);
    }

    call->return_address = call->origin.caller = read_stack_arguments(call, plan, registers);
    if (config->has_bindings) skip_bindings(thread, frame_pointer(registers));
    copy_register_arguments(call->arguments, registers);
    read_inputs(thread, library, plan);
    if (plan->hazard) report_hazard(thread);
    if (plan->at.send_buffer != ABSENT && plan->at.status != ABSENT) prepare_sendrecv(thread);

    call->entered = thread->now = bpf_ktime_get_ns();
    save_return(thread, call->sp, call->return_address);
    call->origin.place = place_of(call->sp) | (is_paused(thread, config) ? PLACE_HIDDEN : 0);
    if (config->metrics_bytes) read_metrics(thread, &call->metrics);
    if (!plan->poll || writes_world) write_enter(thread, plan);
    if (writes_world) thread->has_written_world = 1, write_world(thread);
}

static __always_inline void leave(struct thread *thread, struct registers *registers) {
    __u64 now = bpf_ktime_get_ns();
    struct cookie cookie = count_trap(thread, registers);
    struct plan *plan = array_entry(&plans, thread->call.id);
    // A return probe fires with the caller's stack pointer.
    __s64 to_slot = cookie.library & (SITE_RET | SITE_JUMP) ? 8 * cookie.call - SLOT_DEPTH : -SLOT_BYTES;
    if (!plan || thread->call.sp != stack_pointer(registers) + to_slot) return;
    thread->now = now;

    enum outcome outcome = cookie.library & SITE_JUMP ? OUTCOME_JUMPED : OUTCOME_RETURNED;
    finish_call(thread, plan, return_value(registers), outcome);
}

PROBE(on_enter, enter)
/// Runs as a return probe, or as an ordinary probe on each of a function's exits.
PROBE(on_leave, leave)
