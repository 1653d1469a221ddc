// SPDX-License-Identifier: MIT OR GPL-2.0
// The program for probes on functions and annotations. It keeps no call stack: it reports stack addresses, from which
// `src/nesting.rs` derives the nesting.
#pragma once
#include "annotations.h"
#include "calls.h"
#include "hits.h"
#include "openmp.h"

/// A probe at a return address is removed after MAX_IDLE_HITS useless hits. Each tail call cancels HITS_PER_CALL of
/// them.
#define MAX_IDLE_HITS 1000
#define HITS_PER_CALL 8
/// The offset of `stack.hi` in Go's descriptor of a goroutine.
#define GO_STACK_TOP_OFFSET 8

/// Asks the recorder for a probe at the address. Returns whether the probe will be there before the thread continues.
__noinline int request_probe(struct thread *thread, __u64 address, enum reason reason) {
    if (!thread) return 0;
    struct watch_key key = {address, thread->pid};
    struct watch *known = bpf_map_lookup_elem(&watches, &key);
    if (known) {
        known->idle_hits = known->idle_hits > HITS_PER_CALL ? known->idle_hits - HITS_PER_CALL : 0;
        return known->has_probe;
    }
    if (notify_recorder(&(struct notice){.reason = reason, .address = address})) return 1;
    bpf_map_update_elem(&watches, &key, &(struct watch){}, BPF_NOEXIST);
    return 0;
}

static __always_inline void count_idle_hit(struct thread *thread, __u64 address) {
    struct watch *known = bpf_map_lookup_elem(&watches, &(struct watch_key){address, thread->pid});
    if (known && __sync_fetch_and_add(&known->idle_hits, 1) == MAX_IDLE_HITS)
        notify_recorder(&(struct notice){.reason = REASON_IDLE, .address = address});
}

/// While the recording is off, writes only the events that can end a function whose entry was recorded.
static __always_inline void write_step(struct thread *thread, enum step step, const struct frame *frame) {
    struct settings *config = array_entry(&settings, 0);
    if (!config) return;
    int is_ordinary = !(frame->place & PLACE_SIGNAL_STACK) && !frame->goroutine && step < STEP_UNWOUND;
    // The entry may have been recorded in the process, where it left `floor` alone.
    int ends_nothing = is_ordinary && frame->place < thread->frames.floor && !has_patches(thread);
    if (is_paused(thread, config) && (step == STEP_ENTERED || ends_nothing)) {
        if (step != STEP_ENTERED || !config->has_budget) return;
        step = STEP_UNRECORDED;
    } else {
        thread->frames.floor = is_ordinary ? frame->place + (step == STEP_RETURNED) : 0;
    }
    write_frame(thread, step, frame);
}

__noinline int write_join(struct thread *thread) {
    if (!thread) return 0;
    write_deferred_records(thread);
    struct join *join = begin_record(thread);
    join->handle = thread->frames.joined_handle;
    commit_record(thread, join, KIND_JOIN, sizeof *join);
    return 0;
}

/// While the recording is off, only the calls that can end a region are recorded.
static __always_inline void handle_openmp(struct thread *thread, struct registers *registers, enum openmp_call call,
                                          __u64 place) {
    struct settings *config = array_entry(&settings, 0);
    // The BPF stack has no room for it.
    struct openmp_hit *hit = (void *)thread->scratch;
    hit->place = place, hit->slot = entry_slot(registers), hit->result = return_value(registers);
    copy_register_arguments(hit->arguments, registers);
    __u64 function = task_function(call, hit);
    if (function) request_probe(thread, function, REASON_CREATES_TASK);
    if (!config || (!ends_construct(call) && is_paused(thread, config))) return;
    write_deferred_records(thread);
    write_openmp(thread, call, hit);
}

static __always_inline void handle_entry(struct thread *thread, struct registers *registers, struct site_cookie site,
                                         struct frame frame) {
    __u64 first = argument_register(registers, 0), third = argument_register(registers, 2);
    hide_value(first);
    hide_value(third);
    switch (site.begins) {
        case BEGINS_NONE:
        case BEGINS_OPENMP:
            return;
        case BEGINS_JOIN:
            thread->frames.joined_handle = first;
            thread->frames.join_place = frame.place;
            return;
        case BEGINS_SUSPEND:
            write_step(thread, STEP_SUSPENDED, &frame);
            return;
        case BEGINS_CHECKED_FUNCTION:
            if (!passes_go_stack_check(registers)) return;
            break;
        case BEGINS_FORK_FIRST:
        case BEGINS_FORK_THIRD:
            request_probe(thread, site.begins == BEGINS_FORK_FIRST ? first : third, REASON_FORKS);
    }
    frame.subject = site.subject | (__u64)(site.flags & MARK_BITS) << 32;
    write_step(thread, STEP_ENTERED, &frame);
}

static __always_inline void handle_exit(struct thread *thread, struct registers *registers, struct site_cookie site,
                                        struct frame frame, __u64 slot) {
    enum step step = STEP_RETURNED;
    switch (site.ends) {
        case ENDS_NONE:
            return;
        case ENDS_RETURN:
        case ENDS_RETURNED:
            break;
        case ENDS_JOIN:
            if (thread->frames.join_place == frame.place && !(__u32)return_value(registers)) write_join(thread);
            thread->frames.join_place = 0;
            return;
        case ENDS_JUMP:
            frame.subject = return_address_at(registers, slot);
            step = request_probe(thread, frame.subject, REASON_RETURNS) ? STEP_JUMPED : STEP_JUMPED_UNSEEN;
            break;
        case ENDS_CONTINUE:
            count_idle_hit(thread, instruction_pointer(registers) - site.subject);
            step = STEP_CONTINUED;
            break;
        case ENDS_UNWIND:
            step = STEP_UNWOUND;
            break;
        case ENDS_RESUME:
            step = STEP_RESUMED;
            break;
        default:
            if (!is_condition_true(condition_flags(registers), site.ends)) return;
    }
    write_step(thread, step, &frame);
}

static __always_inline void handle_annotation(struct thread *thread, struct registers *registers,
                                              struct site_cookie site) {
    struct annotation_hit hit = {};
    if (site.begins >= BEGINS_FOREIGN) {
        hit.note.function = site.subject;
    } else {
        hit.name = register_value(registers, site.subject);
        hit.length = register_value(registers, site.subject >> REGISTER_NUMBER_BITS);
        hit.note.value = register_value(registers, site.subject >> 2 * REGISTER_NUMBER_BITS);
    }
    annotate(thread, site.begins % BEGINS_ANNOTATION, &hit);
}

/// Whether this hit has just been recorded through the link that replaces this one. The kernel runs the newer link
/// first.
static __always_inline int is_duplicate_hit(struct frames *last, struct registers *registers, __u8 generation) {
    int is_older = last->generation == (__u8)(generation + (FLAG_GENERATION & -FLAG_GENERATION));
    int is_same = last->ip == instruction_pointer(registers) && last->sp == stack_pointer(registers);
    last->ip = instruction_pointer(registers), last->sp = stack_pointer(registers), last->generation = generation;
    return is_same && is_older;
}

static __always_inline void handle_site(struct thread *thread, struct registers *registers) {
    if (blocked_signals(bpf_get_current_task_btf()) == BUSY_SIGNALS) return;
    thread->now = bpf_ktime_get_ns();
    union {
        __u64 bits;
        struct site_cookie site;
    } cookie = {bpf_get_attach_cookie(registers)};
    struct site_cookie site = cookie.site;
    count_hit(thread, instruction_pointer(registers));
    thread->tally.steps += (site.flags & (site.begins ? MARK_STEPS_IN : MARK_STEPS_OUT)) != 0;
    if (site.begins >= BEGINS_ANNOTATION) return handle_annotation(thread, registers, site);
    if (site.begins && is_duplicate_hit(&thread->frames, registers, site.flags & FLAG_GENERATION)) return;
    if (!site.begins) thread->frames.ip = 0;
    if (site.begins == BEGINS_SUSPEND || site.ends == ENDS_RESUME) note_fibers(thread);

    __u64 sp = stack_pointer(registers), fp = frame_pointer(registers);
    hide_value(sp);
    hide_value(fp);
    __u64 slot = (site.flags & FLAG_FRAME_POINTER ? fp : sp) + 8 * site.words;
    slot -= site.ends == ENDS_RETURNED ? SLOT_BYTES : SLOT_DEPTH;
    struct frame frame = {place_of(slot)};
    if (site.flags & FLAG_GO) {
        frame.goroutine = current_goroutine(registers);
        frame.place = USER_ADDRESS_END - (read_word(frame.goroutine + GO_STACK_TOP_OFFSET) - slot);
    } else if (site.ends == ENDS_UNWIND && thread->call.sp && slot > thread->call.sp) {
        abandon_call(thread);
        thread->call.sp = 0;
    }
    // A return probe is armed only where the stack pointer has not moved yet.
    if (site.begins && site.begins != BEGINS_OPENMP && slot == sp - SLOT_DEPTH)
        save_return(thread, slot, return_address_at(registers, slot));
    if (site.begins == BEGINS_WITH_ARGUMENTS || site.begins == BEGINS_OPENMP)
        handle_openmp(thread, registers, site.begins == BEGINS_OPENMP ? site.subject : OPENMP_ARGUMENTS, frame.place);
    handle_entry(thread, registers, site, frame);
    handle_exit(thread, registers, site, frame, slot);
}

PROBE(on_site, handle_site)
