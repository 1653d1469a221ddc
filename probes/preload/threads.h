// SPDX-License-Identifier: MIT OR GPL-2.0
// Gives a thread a buffer when it first has something to record, and releases that when the thread ends.
#pragma once
#include <limits.h>

#include "buffers.h"
#include "dynamic.h"
#include "timer.h"

#include ARCH_HOOKS_HEADER

/// A signal handler that interrupts the update of a buffer records in the next one.
#define NESTED_BUFFERS 8
#define OWN_STACK_BYTES (64 << 10)

static pthread_key_t thread_key;
static __u64 generations;
/// The process switches between fibers, so a stack address does not show whether a frame still exists.
static int has_fibers;

static __thread struct {
    /// The first is null while it is being opened, and if opening it has failed.
    struct thread *buffers[NESTED_BUFFERS];
    __u64 generation;
    /// The library is doing its own work, with signals blocked. Hooks record nothing.
    __u8 is_busy;
    __u8 has_had_buffer, destructor_rounds, knows_signal_stack;
    stack_t signal_stack;
} tls = {.generation = -1};

static __always_inline int has_requested_buffer(void) { return tls.generation == load_relaxed(&process->generation); }

/// Runs `work` so that the job notices nothing, wherever it is. The C library may be used. The work gets a stack of its
/// own, since a fiber may have little room.
COLD void run_unnoticed(void (*work)(void *), void *argument) {
    static void *spare_stack;
    __u64 all = BUSY_SIGNALS, before;
    system_call(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof all);
    int was_busy = tls.is_busy;
    tls.is_busy = 1;
    int error = errno;
    void *stack = exchange_seq_cst(&spare_stack, 0)
                      ?: map(-1, OWN_STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (stack)
        call_on_stack(work, argument, stack + OWN_STACK_BYTES);
    else
        call_keeping_vector_registers(work, argument);
    if (stack && !compare_and_swap(&spare_stack, 0, stack)) unmap(stack, OWN_STACK_BYTES);
    errno = error;
    tls.is_busy = was_busy;
    system_call(SYS_rt_sigprocmask, SIG_SETMASK, &before, 0, sizeof all);
}

static __always_inline int is_on_signal_stack(__u64 address) {
    if (__builtin_expect(!tls.knows_signal_stack, 0)) {
        system_call(SYS_sigaltstack, 0, &tls.signal_stack);
        tls.knows_signal_stack = 1;
    }
    return address - (__u64)tls.signal_stack.ss_sp < tls.signal_stack.ss_size;
}

static void release_buffers(void *unused) {
    tls.generation = -1;
    stop_timer();
    for (int nth = 0; nth < NESTED_BUFFERS; nth++)
        if (tls.buffers[nth]) release_buffer(tls.buffers[nth]);
}

/// It waits for the last round of destructors, since the job's own may still have events.
static void destroy_thread_key(void *value) {
    if (!has_requested_buffer()) return;
    if (++tls.destructor_rounds < PTHREAD_DESTRUCTOR_ITERATIONS)
        pthread_setspecific(thread_key, value);
    else
        run_unnoticed(release_buffers, 0);
}

static void send_exit(void *status) { ask_recorder(PURPOSE_EXIT, (long)status); }

/// With eBPF the recorder sees the exit itself. No report is sent then, since the job may have a seccomp filter by now
/// that forbids sockets.
static void report_exit(int status, void *unused) {
    if (load_relaxed(&process->generation) && !marks) run_unnoticed(send_exit, (void *)(long)status);
}

static int prepare_threads(void) {
    static int is_prepared;
    if (is_prepared) return 1;
    if (!prepare_process() || pthread_key_create(&thread_key, destroy_thread_key)) return 0;
    vdso_clock = find_in_vdso(VDSO_CLOCK);
    on_exit(report_exit, 0);
    return is_prepared = 1;
}

/// Without eBPF: the process's last switch of the recording.
static __u64 own_switch;

static void write_switch_record(struct thread *thread, enum annotation which) {
    struct note *note = begin_record(thread);
    *note = (struct note){};
    commit_record(thread, note, KIND_NOTE, sizeof *note)->detail = which;
    thread->tally.unwritten_events++;
}

/// Without eBPF, only its own records can tell the merge what a forked child has inherited.
static void repeat_switch(struct thread *thread) {
    if (!thread || own_switch <= load_relaxed(&control_block->switched)) return;
    begin_update(thread);
    thread->now = read_clock(&thread->clock);
    write_switch_record(thread, own_switch & 1 ? ANNOTATION_OFF : ANNOTATION_ON);
    end_update(thread);
}

static void open_first_buffer(void *unused) {
    if (has_requested_buffer()) return;
    int is_new_process = compare_and_swap(&process->generation, 0, fetch_add_relaxed(&generations, 1) + 1);
    int has_had_one = tls.has_had_buffer && tls.generation == -1;
    memset(tls.buffers, 0, sizeof tls.buffers);
    tls.generation = load_relaxed(&process->generation), tls.has_had_buffer = 1;
    tls.buffers[0] = (has_had_one ? 0 : take_spare_buffer()) ?: request_buffer(has_had_one);
    if (!tls.buffers[0]) return;
    if (is_new_process) repeat_switch(tls.buffers[0]);
    // No destructor would stop the timer of a thread that has already run them all.
    if (has_had_one) return;
    pthread_setspecific(thread_key, tls.buffers[0]);
    start_timer();
}

static void open_nested_buffer(void *slot) {
    if (!*(struct thread **)slot) *(struct thread **)slot = request_buffer(1);
}

/// The process's entry in `marks`.
static __always_inline struct hits *process_marks(const struct thread *thread) {
    return &marks[thread->thread_buffer.pid % MARKS];
}

/// Whether a signal handler has left the update by `longjmp` or an exception. One that still runs is deeper on the
/// same stack, or on the signal stack.
COLD int is_abandoned(const struct thread *thread, __u64 stack_address) {
    if (load_relaxed(&has_fibers) || (marks && load_relaxed(&process_marks(thread)->has_fibers))) return 0;
    int was_in_handler = is_on_signal_stack(thread->updater), is_in_handler = is_on_signal_stack(stack_address);
    return was_in_handler == is_in_handler ? stack_address >= thread->updater : was_in_handler;
}

COLD struct thread *free_buffer(__u64 stack_address) {
    for (struct thread **slot = tls.buffers; slot < tls.buffers + NESTED_BUFFERS; slot++) {
        if (!*slot) run_unnoticed(open_nested_buffer, slot);
        if (*slot && is_being_updated(*slot) && is_abandoned(*slot, stack_address)) abandon_update(*slot);
        if (!*slot || !is_being_updated(*slot)) return *slot;
    }
    fetch_add_relaxed(&control_block->nested_losses, 1);
    return 0;
}

/// Returns a buffer that is not being updated, or null if nothing is to be recorded.
static __always_inline struct thread *current_thread(void) {
    if (load_relaxed(&control_block->stopped)) return 0;
    if (__builtin_expect(!has_requested_buffer(), 0)) run_unnoticed(open_first_buffer, 0);
    struct thread *thread = tls.buffers[0];
    return thread && is_being_updated(thread) ? free_buffer((__u64)__builtin_frame_address(0)) : thread;
}

/// Begins an update of the buffer that `current_thread` has returned, or of another one: since then, a signal handler
/// may have switched to a fiber, and back while that was updating the buffer. Returns null if none is free.
static __always_inline struct thread *claim_buffer(struct thread *thread) {
    while (__builtin_expect(!try_begin_update(thread), 0))
        if (!(thread = free_buffer((__u64)__builtin_frame_address(0)))) return 0;
    return thread;
}
