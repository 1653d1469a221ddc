// SPDX-License-Identifier: MIT OR GPL-2.0
// The in-process probes. Only a thread's outermost MPI call is the user's, and is recorded.
#define _GNU_SOURCE
#include "java.h"
#include "python.h"
#include "results.h"
#include "setup.h"

#define MAX_BINDING_DEPTH 4
/// A frame this close above the stack pointer is on the same stack.
#define NEAR_BYTES (1 << 16)

static volatile __u64 type_changes;

static const struct binding_frame *binding_frame_at(__u64 address) {
    const struct binding_return *all = (void *)(table + 1);
    __u32 count = table->return_count;
    if (address < all[0].address || address > all[count - 1].address) return 0;
    for (__u32 half; (half = count / 2); count -= half) all += all[half].address <= address ? half : 0;
    return all->address == address ? &all->frame : 0;
}

static void skip_bindings(struct open_call *call, __u64 frame_pointer) {
    __u64 sp = call->sp + 8;
    const struct binding_frame *frame;
    for (int depth = 0; depth < MAX_BINDING_DEPTH && (frame = binding_frame_at(call->origin.caller)); depth++) {
        sp = (frame->from_frame_pointer ? frame_pointer : sp) + frame->bytes;
        call->origin.caller = read_word(sp - 8);
        if (frame->saved_frame_pointer) frame_pointer = read_word(sp - frame->saved_frame_pointer);
    }
}

/// Whether the open call's frame is still there, or an exception or `longjmp` has carried the thread out of it.
static int is_nested(const struct open_call *call, __u64 sp) {
    if (sp >= call->sp || (call->sp - sp > NEAR_BYTES && !is_readable(call->sp, 8))) return 0;
    return read_word(call->sp) == call->return_address;
}

/// Whether something has happened since this was last asked that must not lie in a fold of polls.
static __always_inline int is_fold_broken(struct thread *thread) {
    __u64 before = thread->marks_seen;
    thread->marks_seen = *(volatile __u32 *)&control_block->switches + (marks ? marks[thread->thread_buffer.mark].count : 0);
    return before != thread->marks_seen;
}

static __always_inline void enter(struct thread *thread, const struct hook *hook, struct arrival *arrival) {
    struct open_call *call = &thread->call;
    if (call->sp) {
        thread->now = read_clock(&thread->clock);
        if (!call->announced) write_enter(thread, thread->plan);
        write_leave(thread, 0, OUTCOME_UNWOUND);
    }
    const struct plan *plan = thread->plan = &hook->plan;
    if (plan->duty == DUTY_INITIALISE) claim_pages(thread);
    call->sp = call->origin.place = (__u64)&arrival->return_address;
    call->return_address = call->origin.caller = arrival->return_address;
    call->id = hook->call, call->load_address = table->load_address, call->announced = 0;
    if (table->return_count) skip_bindings(call, arrival->frame_pointer);
    copy_arguments(call->arguments, arrival->in_registers, arrival->on_stack, plan->arguments);
    if (thread->type_changes_seen != type_changes) {
        thread->type_changes_seen = type_changes;
        memset(thread->type_sizes, 0, sizeof thread->type_sizes);
    }
    read_inputs(thread, &table->library, plan);
    supply_status(thread, arrival);
    thread->tally.traps += 2;
    if (plan->poll && is_fold_broken(thread)) write_polls(thread);
    call->entered = thread->now = read_clock(&thread->clock);
    if (!plan->poll) write_enter(thread, plan);
}

/// Null for a call that is not recorded.
static __always_inline struct thread *recording_thread(const struct hook *hook, __u64 sp) {
    struct thread *thread = hook->is_silent ? 0 : own_thread();
    return thread && !is_nested(&thread->call, sp) ? thread : 0;
}

__attribute__((used)) static struct result intercept(__u32 number, struct arrival *arrival) {
    const struct hook *hook = &table->hooks[number];
    __u64 sp = (__u64)&arrival->return_address;
    struct thread *thread = recording_thread(hook, sp);
    if (thread) {
        begin_change(thread);
        enter(thread, hook, arrival);
        end_change(thread);
    }
    struct result result = call_with(hook->function, arrival);
    if (hook->changes_types) __sync_fetch_and_add(&type_changes, 1);
    // The call may have forked, or been left by a fiber.
    if (thread && has_asked() && own.thread == thread && thread->call.sp == sp) {
        begin_change(thread);
        thread->now = read_clock(&thread->clock);
        if (!thread->call.announced && is_fold_broken(thread)) write_enter(thread, &hook->plan);
        finish_call(thread, &hook->plan, result.integer, OUTCOME_RETURNED);
        end_change(thread);
    }
    return result;
}
