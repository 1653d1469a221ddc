// SPDX-License-Identifier: MIT OR GPL-2.0
// Records the hits of probes in patched code: on functions, annotations, OpenMP and R. `bpf/frames.h` does the same
// for uprobes.
//
// A hook can run between any two instructions of the job. So nothing here may use the C library or a vector register,
// except through `run_unnoticed`.
#pragma once
#include "areas.h"
#include "r.h"
#include "system_calls.h"

#include "openmp.h"

/// This many calls in a pause cost about as much as one that is recorded.
#define PAUSED_CALLS_PER_RECORD 3

/// No recorded function of this thread is open below this stack address.
static __thread __u64 lowest_open;

/// A child of `vfork` runs on its parent's thread-local storage, and needs a buffer of its own.
static __thread struct {
    pid_t parent, child;
    struct thread *buffer;
} vforked;

static void change_vfork_buffer(void *pid) {
    if (vforked.buffer) unmap(vforked.buffer->handles, vforked.buffer->capacity * REQUEST_BYTES);
    if (vforked.buffer) unmap_thread_buffer(vforked.buffer);
    vforked.child = (long)pid;
    vforked.buffer = pid ? request_buffer(0) : 0;
    lowest_open = 0;
}

COLD struct thread *thread_after_vfork(void) {
    long pid = system_call(SYS_getpid);
    // After a `fork`, the page of the process has been zeroed.
    if (pid == vforked.parent || !load_relaxed(&process->generation)) {
        if (pid != vforked.parent) vforked.buffer = 0;
        run_unnoticed(change_vfork_buffer, 0);
        vforked.parent = 0;
        return current_thread();
    }
    if (pid != vforked.child) run_unnoticed(change_vfork_buffer, (void *)pid);
    return vforked.buffer && !is_being_updated(vforked.buffer) ? vforked.buffer : 0;
}

static __always_inline struct thread *thread_for_hook(void) {
    return __builtin_expect(vforked.parent, 0) ? thread_after_vfork() : current_thread();
}

static __always_inline int has_bit(const __u64 *bits, __u32 function) {
    return load_relaxed(&bits[function % MAX_FUNCTIONS / 64]) >> function % 64 & 1;
}

/// The recorder looks up a function's source line only once it has been called.
COLD void note_called(__u32 function) {
    __atomic_fetch_or(&control_block->called[function % MAX_FUNCTIONS / 64], 1ull << function % 64, __ATOMIC_RELAXED);
    __atomic_fetch_add(&control_block->called_count, 1, __ATOMIC_RELEASE);
}

/// `has_time` means that the same hook has just written an entry, and the exit gets the time of that.
static __always_inline void write_step(struct thread *wanted, enum step step, __u64 place, __u64 subject, __u32 words,
                                       int has_time) {
    int is_ordinary = !(place & PLACE_SIGNAL_STACK) && step < STEP_UNWOUND;
    struct thread *thread = claim_buffer(wanted);
    if (!thread) return;
    lowest_open = is_ordinary ? place + (step == STEP_RETURNED) : 0;
    if (!has_time || thread != wanted) thread->now = read_clock(&thread->clock), thread->tally.traps++;
    if (__builtin_expect(thread->call.sp || thread->tally.polls.count, 0)) {
        write_deferred_records(thread);
        if (step == STEP_UNWOUND && thread->call.sp && place > thread->call.sp && !(place & PLACE_SIGNAL_STACK))
            write_leave(thread, 0, OUTCOME_UNWOUND), thread->call.sp = 0;
    }
    send_frame(thread, step, place, subject, words);
    end_update(thread);
}

COLD void write_rare_step(struct thread *thread, enum step step, __u64 place) {
    if (step != STEP_UNWOUND) store_relaxed(&has_fibers, 1);
    write_step(thread, step, place, 0, 1, 0);
}

/// Tells `--budget` what the hooks cost while the recording is off.
COLD void write_unrecorded(struct thread *thread, __u32 function) {
    __u64 lowest = lowest_open;
    write_step(thread, STEP_UNRECORDED, 0, function, 2, 0);
    lowest_open = lowest;
}

/// While the recording is off, only the calls that can end a region are recorded.
static __attribute__((noinline)) void handle_openmp(struct thread *thread, const struct registers *registers,
                                                    enum openmp_call call, __u64 place) {
    struct openmp_hit hit = {place, entry_slot(registers), .result = return_value(registers)};
    for (int nth = 0; nth < REGISTER_ARGUMENTS; nth++) hit.arguments[nth] = argument_register(registers, nth);
    __u64 function = task_function(call, &hit);
    if (function) watch_address(function, PURPOSE_CREATES_TASK);
    if ((!ends_construct(call) && is_paused(thread)) || !(thread = claim_buffer(thread))) return;
    thread->now = read_clock(&thread->clock), thread->tally.traps++;
    write_deferred_records(thread);
    write_openmp(thread, call, &hit);
    end_update(thread);
}

/// Returns whether it has recorded the entry of a function.
static __always_inline int handle_entry(struct thread *thread, const struct registers *registers,
                                        struct site_cookie site, __u64 place) {
    if (site.begins == BEGINS_SUSPEND) return write_rare_step(thread, STEP_SUSPENDED, place), 0;
    if (site.begins == BEGINS_OPENMP) return handle_openmp(thread, registers, site.subject, place), 0;
    if (site.begins == BEGINS_WITH_ARGUMENTS) handle_openmp(thread, registers, OPENMP_ARGUMENTS, place);
    if (site.begins == BEGINS_FORK_FIRST) watch_address(argument_register(registers, 0), PURPOSE_FORKS);
    if (site.begins == BEGINS_FORK_THIRD) watch_address(argument_register(registers, 2), PURPOSE_FORKS);
    if (has_bit(control_block->dropped, site.subject) && site.subject < MAX_FUNCTIONS)
        return watch_address(record_of(registers)->data.address, PURPOSE_DROPPED), 0;
    if (is_paused(thread)) {
        static __thread __u32 calls;
        if (control_block->has_budget && ++calls % PAUSED_CALLS_PER_RECORD == 0) write_unrecorded(thread, site.subject);
        return 0;
    }
    if (!has_bit(control_block->called, site.subject)) note_called(site.subject);
    __u64 subject = site.subject | (__u64)(site.flags & (MARK_JUMPS | MARK_RESTARTS)) << 32;
    write_step(thread, STEP_ENTERED, place, subject, 2, 0);
    return 1;
}

static __always_inline void handle_exit(struct thread *thread, const struct registers *registers,
                                        struct site_cookie site, __u64 place, __u64 slot, int has_time) {
    if (site.ends == ENDS_UNWIND || site.ends == ENDS_RESUME)
        return write_rare_step(thread, site.ends == ENDS_UNWIND ? STEP_UNWOUND : STEP_RESUMED, place);
    if (site.ends >= ENDS_RETURN_IF && !is_condition_true(condition_flags(registers), site.ends)) return;
    if (place < lowest_open + (site.ends == ENDS_CONTINUE)) return;
    if (site.ends == ENDS_JUMP) {
        __u64 target = return_address_at(registers, slot);
        enum step step = watch_address(target, PURPOSE_RETURNS) ? STEP_JUMPED : STEP_JUMPED_UNSEEN;
        return write_step(thread, step, place, target, 2, has_time);
    }
    write_step(thread, site.ends == ENDS_CONTINUE ? STEP_CONTINUED : STEP_RETURNED, place, 0, 1, has_time);
}

/// Returns the name's size including the NUL, or 0 if it cannot be read. A page is checked only the first time.
static __u64 read_name(char *to, __u64 from, __u64 length) {
    static __thread __u64 readable_page;
    __u64 room = length < NAME_BYTES ? length : NAME_BYTES - 1, at = 0;
    for (; at < room; at++) {
        __u64 page = (from + at) & -(__u64)PAGE_BYTES;
        if (!page || (page != readable_page && !is_readable(page, 1))) return 0;
        readable_page = page;
        if (!(to[at] = ((const char *)from)[at])) break;
    }
    put((__u8 *)to + at, 0);
    return at + 1;
}

static __attribute__((noinline)) void handle_annotation(struct thread *thread, const struct registers *registers,
                                                        struct site_cookie site) {
    enum annotation kind = site.begins % BEGINS_ANNOTATION;
    if (kind == ANNOTATION_ON || kind == ANNOTATION_OFF) return (void)switch_recording(thread, kind);
    int is_hidden = is_paused(thread), is_foreign = site.begins >= BEGINS_FOREIGN;
    if (is_hidden && kind != ANNOTATION_BEGIN && kind != ANNOTATION_END) return;
    if (!(thread = claim_buffer(thread))) return;
    struct note *note = begin_user_event(thread);
    *note = (struct note){is_foreign ? 0 : register_value(registers, site.subject >> 2 * REGISTER_NUMBER_BITS),
                          is_foreign ? site.subject : 0, is_hidden};
    __u64 bytes = is_foreign ? 0
                             : read_name((char *)(note + 1), register_value(registers, site.subject),
                                         register_value(registers, site.subject >> REGISTER_NUMBER_BITS));
    if (bytes || is_foreign) return end_user_event(thread, note, KIND_NOTE, kind, sizeof *note + bytes);
    fetch_add_relaxed(&control_block->unreadable_names, 1);
    end_update(thread);
}

static __always_inline void handle_site(struct thread *thread, const struct registers *registers, struct site_cookie site) {
    if (site.begins >= BEGINS_ANNOTATION) return handle_annotation(thread, registers, site);
    __u64 slot = (site.flags & FLAG_FRAME_POINTER ? frame_pointer(registers) : stack_pointer(registers)) + 8 * site.words - SLOT_DEPTH;
    __u64 place = is_on_signal_stack(slot) ? slot | PLACE_SIGNAL_STACK : slot;
    int has_time = site.begins && handle_entry(thread, registers, site, place);
    if (site.ends) handle_exit(thread, registers, site, place, slot, has_time);
}

static __attribute__((noinline)) void handle_runtime(struct thread *thread, const struct hook_data *hook) {
    // R's start-up makes far more calls than most scripts do, and none of them is shown.
    static int is_starting_up;
    __s64 cookie = hook->cookie;
    __s64 first = cookie << OPERAND_BITS >> (64 - OPERAND_BITS), second = cookie >> (64 - OPERAND_BITS);
    enum action action = (__u8)cookie % ACTION_INDIRECT;
    if (action == ACTION_BEGIN_PART || action == ACTION_END_PART) {
        if (second == PART_START_UP) is_starting_up = action == ACTION_BEGIN_PART;
        struct region region = {{0, second == PART_COLLECTION ? COLLECTION_LEVEL : 0, first}, .part = second};
        write_region(thread, action == ACTION_BEGIN_PART ? ACT_ENTER : ACT_LEAVE, &region);
    } else if (!is_starting_up) {
        __u64 context = read_word(hook->address + first), base = read_word(hook->address + second);
        if (cookie & ACTION_INDIRECT) context = read_word(context), base = read_word(base);
        action == ACTION_R_ENTER ? (void)r_enter(thread, context, base) : r_leave(thread, context);
    }
}

/// Every hook calls this through `hook_handler`.
__attribute__((used)) static void on_hook(struct registers *registers) {
    const struct hook_data *hook = &record_of(registers)->data;
    if (__builtin_expect(hook->program == PROGRAM_UNWINDER, 0))
        return return_unless_zero(registers,
                                  describe_trampoline(argument_register(registers, 0), (__u64 *)argument_register(registers, 1)));
    if (tls.is_busy) return;
    struct site_cookie site;
    __builtin_memcpy(&site, &hook->cookie, sizeof site);
    if (__builtin_expect(site.begins == BEGINS_SYSTEM_CALL || site.ends == ENDS_SYSTEM_CALL, 0) && hook->program == PROGRAM_SITE)
        return handle_system_call(registers, site, hook->address);
    struct thread *thread = thread_for_hook();
    if (!thread) return;
    // A function may have been entered through a uprobe.
    __u64 count = marks ? load_relaxed(&marks[thread->thread_buffer.mark].count) + 1 : 0;
    if (__builtin_expect(count != thread->uprobe_hits_seen, 0)) {
        thread->uprobe_hits_seen = count, lowest_open = 0, free_level = -1;
        store_relaxed(&process_marks(thread)->has_patches, 1);
    }
    if (hook->program == PROGRAM_SITE)
        handle_site(thread, registers, site);
    else
        handle_runtime(thread, hook);
}
