// SPDX-License-Identifier: MIT OR GPL-2.0
// Samples a thread where perf events are forbidden. A timer on the thread's own CPU time sends it a signal, and the
// handler copies the registers and the top of the stack for the recorder to unwind.
//
// From Linux 5.10 on, such a timer expires only while its thread returns to user space, so it interrupts no system
// call. The signal is ignored by default, and so does no harm if the job resets its handler.
#pragma once
#include <signal.h>
#include <time.h>

#include "recorder.h"
#include "samples.h"

#define TIMER_SIGNAL SIGURG
/// The handler has a stack of its own, because a fiber's may be too small. The job's handlers may run on it too.
#define SIGNAL_STACK_BYTES (256 << 10)

static __thread struct {
    struct snapshot_ring *ring;
    void *signal_stack;
    __u64 cpu_time, random;
    int id;
} timer;

static __u64 nanoseconds_on(clockid_t clock) {
    struct timespec time = {};
    system_call(SYS_clock_gettime, clock, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/// The interval varies by a fifth either way, so that it cannot fall in step with a loop.
static void arm_timer(void) {
    timer.random = timer.random * 6364136223846793005ull + 1;
    __u64 period = control_block->timer_period, wait = period - period / 5 + (timer.random >> 33) % (2 * period / 5);
    struct itimerspec once = {.it_value = {wait / 1000000000, wait % 1000000000}};
    system_call(SYS_timer_settime, timer.id, 0, &once, 0);
}

static __u64 copy_stack(__u8 *to, __u64 from) {
    __u64 bytes = 0;
    while (bytes < SNAPSHOT_STACK_BYTES && is_readable(from + bytes, 1)) {
        __u64 end = ((from + bytes) | (PAGE_BYTES - 1)) + 1 - from;
        for (; bytes + 8 <= end && bytes < SNAPSHOT_STACK_BYTES; bytes += 8)
            *(__u64 *)(to + bytes) = *(const volatile __u64 *)(from + bytes);
        if (bytes < end) break;
    }
    return bytes;
}

static void on_timer(int signal, siginfo_t *info, void *context) {
    struct snapshot_ring *ring = timer.ring;
    if (!ring || info->si_code != SI_TIMER || info->si_value.sival_ptr != ring) return;
    if (load_relaxed(&control_block->stopped)) return;
    KEEP_ERRNO;
    __u64 before = timer.cpu_time, head = ring->head;
    timer.cpu_time = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
    if (head - load_acquire(&ring->tail) < SNAPSHOTS) {
        struct stack_snapshot *snapshot = &ring->snapshots[head % SNAPSHOTS];
        snapshot->time = nanoseconds_on(CLOCK_MONOTONIC), snapshot->cpu_time = timer.cpu_time - before;
        snapshot->stack_bytes = copy_stack(snapshot->stack, copy_interrupted_registers(snapshot->registers, context));
        store_release(&ring->head, head + 1);
    } else {
        store_relaxed(&ring->lost, ring->lost + 1);
    }
    arm_timer();
}

/// Returns 0 if the job uses the signal itself.
static int install_timer_handler(void) {
    struct sigaction ours = {.sa_sigaction = on_timer, .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK}, present;
    // A handler of the job's must not run inside this one: it might never return, or use up the stack.
    sigfillset(&ours.sa_mask);
    if (sigaction(TIMER_SIGNAL, 0, &present)) return 0;
    return present.sa_sigaction == on_timer || (present.sa_handler == SIG_DFL && !sigaction(TIMER_SIGNAL, &ours, 0));
}

static void provide_signal_stack(void) {
    stack_t present;
    if (system_call(SYS_sigaltstack, 0, &present) || !(present.ss_flags & SS_DISABLE)) return;
    timer.signal_stack = map(-1, SIGNAL_STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    stack_t ours = {.ss_sp = timer.signal_stack, .ss_size = SIGNAL_STACK_BYTES};
    if (timer.signal_stack) system_call(SYS_sigaltstack, &ours, 0);
}

/// If this fails, the report says how much of the threads' time has no samples.
COLD void start_timer(void) {
    // A forked child has neither its parent's timer nor the ring.
    timer.ring = 0;
    if (!control_block->timer_period || !install_timer_handler()) return;
    REPLY reply = send_request((struct recorder_request){.purpose = PURPOSE_SNAPSHOT_RING});
    void *ring = reply.count ? map(reply.descriptors[0], sizeof *timer.ring, PROT_READ | PROT_WRITE, MAP_SHARED) : 0;
    if (!ring) return;
    struct sigevent event = {.sigev_value.sival_ptr = ring, .sigev_signo = TIMER_SIGNAL, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = system_call(SYS_gettid);
    if (madvise(ring, sizeof *timer.ring, MADV_DONTFORK) ||
        system_call(SYS_timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer.id)) {
        munmap(ring, sizeof *timer.ring);
        return;
    }
    provide_signal_stack();
    timer.ring = ring, timer.random = timer.cpu_time = nanoseconds_on(CLOCK_THREAD_CPUTIME_ID);
    arm_timer();
}

static void stop_timer(void) {
    struct snapshot_ring *ring = timer.ring;
    if (!ring) return;
    timer.ring = 0;
    signal_fence();
    system_call(SYS_timer_delete, timer.id);
    munmap(ring, sizeof *ring);
    stack_t present;
    if (!timer.signal_stack || system_call(SYS_sigaltstack, 0, &present)) return;
    if (present.ss_sp != timer.signal_stack || !system_call(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, 0))
        munmap(timer.signal_stack, SIGNAL_STACK_BYTES);
    timer.signal_stack = 0;
}
