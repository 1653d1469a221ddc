// SPDX-License-Identifier: MIT OR GPL-2.0
// The steps of recording an MPI call that both kinds of probe share: reading its inputs, folding polls, and writing its
// results.
#pragma once
#include "checks.h"
#include "outputs.h"
#include "requests.h"

/// Unsuccessful polls are folded into one record while their gaps are below POLL_GAP_NS, for POLL_SPAN_NS at most.
/// The time that the two probes around a gap take is not the program's, and does not count.
#define POLL_GAP_NS 10000
#define POLL_SPAN_NS 1000000000

/// Records the wanted bytes of the outgoing message. The first datatype argument must already be replaced by its size.
__noinline int peek_at_message(struct thread *thread) {
    WITH_PLAN(thread, 0);
    WITH_CHECKED_READS;
    __u64 size = argument(thread, plan->types[0]), count = (__u32)argument(thread, plan->peek.count);
    __u64 bytes = size == UNKNOWN_SIZE ? 0 : count * size, buffer = argument(thread, plan->at.send_buffer), peeked = 0;
    __u8 byte, origin[2];
    if (bytes > plan->peek.offset && !read_user(&byte, sizeof byte, buffer + plan->peek.offset)) peeked = PEEKED | byte;
    if (plan->peek.origin && bytes >= plan->peek.origin + sizeof origin &&
        !read_user(origin, sizeof origin, buffer + plan->peek.origin))
        peeked |= PEEKED_ORIGIN | (__u64)(origin[0] << 8 | origin[1]) << ORIGIN_SHIFT;
    thread->call.arguments[plan->peek.tag & 15] = (__u32)argument(thread, plan->peek.tag) | peeked << 32;
    return 0;
}

/// Replaces the arguments that may be invalid by the time the call returns, such as datatypes, by their values.
static __always_inline void read_inputs(struct thread *thread, const struct library *library, const struct plan *plan) {
    __u64 *arguments = thread->call.arguments;
    for (int nth = 0; nth < MAX_TYPES && plan->types[nth] != ABSENT; nth++)
        arguments[plan->types[nth] & 15] = type_size(thread, library, argument(thread, plan->types[nth]));
    if (plan->at.consumed != ABSENT)
        arguments[plan->at.consumed & 15] = read_handle(library, argument(thread, plan->at.consumed));
    if (plan->at.op != ABSENT && handle_in(library, argument(thread, plan->at.op)) == resolve(thread, &library->no_op))
        arguments[plan->at.op & 15] = 0;
    if (plan->selection) save_handles(thread);
    if (plan->peek.tag) peek_at_message(thread);
}

static __always_inline int is_unsuccessful_poll(const struct thread *thread, const struct plan *plan) {
    if (plan->at.flag != ABSENT) return !read_int(argument(thread, plan->at.flag));
    return plan->selection == SELECTION_SOME && !read_int(argument(thread, plan->at.index));
}

static __always_inline void fold_poll(struct thread *thread, const struct plan *plan) {
    struct polls *polls = &thread->tally.polls;
    __u64 entered = thread->call.entered;
    int has_paused = entered - polls->last > POLL_GAP_NS + 2 * probe_ns();
    if (polls->count && (has_paused || thread->now - polls->first > POLL_SPAN_NS)) write_polls(thread);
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
    if (plan->effect == EFFECT_INITIALISE) finish_initialisation(thread);
    if (plan->effect == EFFECT_PREPARE_RECEIVE) note_persistent_receive(thread);
    if (!plan->selection && plan->at.status != ABSENT) write_status(thread);
    for (__u32 index = 0; index < MAX_OUTPUTS && index < plan->output_count; index++) write_output(thread, index);
    set_checked_reads(0);
    return 0;
}

/// Returns whether the call is folded into a run of polls.
static __always_inline int finish_call(struct thread *thread, const struct plan *plan, __s32 result,
                                       enum outcome outcome) {
    int is_unsuccessful = outcome == OUTCOME_RETURNED && !result && is_unsuccessful_poll(thread, plan);
    int is_folded = is_unsuccessful && !thread->call.announced;
    if (is_folded) {
        if (!(thread->call.origin.place & PLACE_HIDDEN)) fold_poll(thread, plan);
    } else {
        if (!thread->call.announced) write_enter(thread, plan);
        int has_results = plan->selection || plan->effect || plan->output_count || plan->at.status != ABSENT;
        if (has_results && outcome == OUTCOME_RETURNED && !is_unsuccessful) write_results(thread, result);
        write_leave(thread, result, outcome);
    }
    thread->call.sp = 0;
    return is_folded;
}
