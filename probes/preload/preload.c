// SPDX-License-Identifier: MIT OR GPL-2.0
// The preloaded library, and its interception of MPI calls. Only a thread's outermost call is recorded, since nested
// ones are MPI's own.
#define _GNU_SOURCE
#include "attach.h"
#include "callers.h"
#include "java.h"
#include "python.h"
#include "results.h"

/// A frame this close above the stack pointer is assumed to be on the same stack, and so readable.
#define NEAR_BYTES (1 << 16)
/// For the estimate of the overhead: what a call costs, in events of a function. A folded poll writes no record.
#define EVENTS_PER_CALL 3
#define EVENTS_PER_FOLDED_POLL 1

/// Counts the calls that may have changed a datatype. Relaxed access suffices: a job that passes a new handle to
/// another thread has to synchronise with that thread itself.
static __u64 type_changes;

/// Whether the open call's frame still exists. If not, an exception or `longjmp` has taken the thread out of that call.
static int is_nested(const struct open_call *call, const struct saved_call *saved) {
    __u64 sp = return_address_slot(saved);
    if (sp >= call->sp || (call->sp - sp > NEAR_BYTES && !is_readable(call->sp, 8))) return 0;
    return read_word(call->sp) == call->return_address && (call->sp - sp > NEAR_BYTES || may_be_inside(call->sp, saved));
}

/// Whether the recording was switched, or a BPF probe on a function was hit, since the last call of this function. A
/// run of folded polls must not span such an event.
static __always_inline int must_end_fold(struct thread *thread) {
    __u64 before = thread->marks_seen;
    thread->marks_seen =
        load_relaxed(&control_block->switches) + (marks ? load_relaxed(&marks[thread->thread_buffer.mark].count) : 0);
    return before != thread->marks_seen;
}

/// After an attach, the world is written at a call on a communicator: before that, MPI may not have been initialised.
COLD int check_after_attach(struct thread *thread, const struct plan *plan) {
    WITH_CHECKED_READS;
    int writes_world = plan->at.comm != ABSENT;
    if (writes_world || !thread->has_checked_layouts) check_layouts(thread, 0);
    thread->has_checked_layouts = 1, thread->lacks_world = !writes_world;
    return writes_world;
}

static __always_inline void enter(struct thread *thread, const struct hook *hook, struct saved_call *saved) {
    struct open_call *call = &thread->call;
    if (call->sp) {
        thread->now = read_clock(&thread->clock);
        if (!call->announced) write_enter(thread, thread->plan);
        write_leave(thread, 0, OUTCOME_UNWOUND);
    }
    const struct plan *plan = thread->plan = &hook->plan;
    if (plan->effect == EFFECT_INITIALISE) prefault_pages(thread);
    call->sp = call->origin.place = return_address_slot(saved);
    // Otherwise the merge hides such calls, but a profile has no merge.
    if (!marks && is_paused(thread)) call->origin.place |= PLACE_HIDDEN;
    call->return_address = call->origin.caller = saved->return_address;
    call->id = hook->call, call->load_address = table->load_address, call->announced = 0;
    int writes_world = __builtin_expect(thread->lacks_world, 0) && check_after_attach(thread, plan);
    if (table->return_count) skip_bindings(call, saved->frame_pointer);
    copy_arguments(call->arguments, saved->in_registers, saved->on_stack, plan->arguments);
    if (thread->type_changes_seen != load_relaxed(&type_changes)) {
        thread->type_changes_seen = load_relaxed(&type_changes);
        memset(thread->type_sizes, 0, sizeof thread->type_sizes);
    }
    read_inputs(thread, &table->library, plan);
    supply_status(thread, saved);
    if (plan->poll && must_end_fold(thread)) write_polls(thread);
    call->entered = thread->now = read_clock(&thread->clock);
    if (!plan->poll || writes_world) write_enter(thread, plan);
    if (writes_world) write_world(thread);
}

/// Returns null for a call that is not recorded.
static __always_inline struct thread *recording_thread(const struct hook *hook, const struct saved_call *saved) {
    struct thread *thread = hook->is_silent ? 0 : current_thread();
    // A signal handler that has interrupted this library is most likely inside an MPI call.
    return thread && thread == tls.buffers[0] && !is_nested(&thread->call, saved) ? thread : 0;
}

/// Every stub calls this with the number of its hook.
__attribute__((used)) static struct result intercept(__u32 number, struct saved_call *saved) {
    // Pairs with the release store that put the stub's address into the caller's slot: `table` was set before that.
    acquire_fence();
    const struct hook *hook = &table->hooks[number];
    __u64 sp = return_address_slot(saved);
    struct thread *thread = recording_thread(hook, saved);
    if (thread && !try_begin_update(thread)) thread = 0;
    if (thread) {
        enter(thread, hook, saved);
        end_update(thread);
    } else if (has_attachment_ended()) {
        run_unnoticed(end_attachment, 0);
    }
    struct result result = call_with(hook->function, saved);
    if (hook->changes_types) fetch_add_relaxed(&type_changes, 1);
    // The call may have forked, or a fiber may have suspended it and resumed it on another thread.
    if (thread && has_requested_buffer() && tls.buffers[0] == thread && thread->call.sp == sp && try_begin_update(thread)) {
        thread->now = read_clock(&thread->clock);
        if (!thread->call.announced && must_end_fold(thread)) write_enter(thread, &hook->plan);
        int is_folded = finish_call(thread, &hook->plan, result.integer, OUTCOME_RETURNED);
        thread->tally.traps += is_folded ? EVENTS_PER_FOLDED_POLL : EVENTS_PER_CALL;
        end_update(thread);
    }
    return result;
}
