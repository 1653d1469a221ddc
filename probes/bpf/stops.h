// SPDX-License-Identifier: MIT OR GPL-2.0
// Makes a thread wait for the recorder. Any signal puts a traced thread into a ptrace stop, and the privileged helper
// then suppresses that signal.
#pragma once
#include "platform.h"

/// The notice of each thread that has been signalled, by thread id.
HASH(pending_stops, __u32, struct notice, 16384);
/// The recorder adds an address here once it has handled it. It also adds the start of each library that has probes.
HASH(watches, struct watch_key, struct watch, 1 << 16);
/// Notices from threads that could not be stopped.
RING(late_notices, 1 << 18);

enum { SIGKILL = 9, SIGCHLD = 17, SIGSTOP = 19, SIGURG = 23, SIGWINCH = 28 };

static __always_inline __u64 blocked_signals(struct task_struct *task) {
    __u64 blocked = 0;
    bpf_core_read(&blocked, sizeof blocked, &task->blocked);
    return blocked;
}

static __always_inline int is_blocked(struct task_struct *task, int signal) {
    return blocked_signals(task) >> (signal - 1) & 1;
}

/// A signal that is ignored by default has no effect if the helper dies before it can suppress the signal.
static __always_inline int is_harmless(struct task_struct *task, int signal) {
    void *actions = &BPF_CORE_READ(task, sighand)->action[0];
    struct k_sigaction *action = actions + (signal - 1) * bpf_core_type_size(struct k_sigaction);
    return !is_blocked(task, signal) && !BPF_CORE_READ(action, sa.sa_handler);
}

/// Whether the task's tracer is the privileged helper.
static __always_inline int is_ptraced(struct task_struct *task) {
    struct settings *config = array_entry(&settings, 0);
    return config && task->ptrace && visible_id(BPF_CORE_READ(task, parent, group_leader)) == config->helper;
}

/// Stops the current thread before it runs more user code, and returns 1. If that is impossible, sends the notice
/// through `late_notices` and returns 0.
__noinline int notify_recorder(struct notice *notice) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct settings *config = array_entry(&settings, 0);
    if (!notice || !config || config->stopped) return 0;
    notice->pid = visible_id(task->group_leader);
    if (is_ptraced(task)) {
        __u32 tid = visible_id(task);
        notice->signal = is_harmless(task, SIGURG)     ? SIGURG
                         : is_harmless(task, SIGWINCH) ? SIGWINCH
                         : is_harmless(task, SIGCHLD)  ? SIGCHLD
                         : !is_blocked(task, SIGURG)   ? SIGURG
                                                       : SIGSTOP;
        // Before Linux 6.2, the verifier refuses a map value that comes from a function's argument.
        struct notice copy = *notice;
        if (!bpf_map_update_elem(&pending_stops, &tid, &copy, BPF_ANY)) {
            if (!bpf_send_signal_thread(notice->signal)) return 1;
            bpf_map_delete_elem(&pending_stops, &tid);
        }
    }
    if (bpf_ringbuf_output(&late_notices, notice, sizeof *notice, BPF_RB_FORCE_WAKEUP)) increment(lost_notices);
    return 0;
}

/// Asks the helper to stop the thread until the recorder has made room in its ring, so that no record is lost.
__noinline int wait_for_room(struct thread *thread) {
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 tid = visible_id(task);
    // A thread can have only one pending notice. If it has one, the next flush asks again.
    if (!thread || !is_ptraced(task) || bpf_map_lookup_elem(&pending_stops, &tid)) return 0;
    thread->needs_room = 0;
    return notify_recorder(&(struct notice){.reason = REASON_FULL, .detail = thread->ring - 1});
}

/// Asks the recorder to move the probe at `thread->hot_address` into the process, unless it has said that it cannot.
__noinline int report_hot(struct thread *thread) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct settings *config = array_entry(&settings, 0);
    if (!thread || !config) return 0;
    __u32 tid = visible_id(task);
    __u64 address = thread->hot_address;
    thread->hot_address = 0;
    if (!config->moves_probes || !is_ptraced(task) || bpf_map_lookup_elem(&pending_stops, &tid) ||
        bpf_map_lookup_elem(&watches, &(struct watch_key){WATCH_STAYS, thread->pid}) ||
        bpf_map_lookup_elem(&watches, &(struct watch_key){WATCH_STAYS | address, thread->pid}))
        return 0;
    return notify_recorder(&(struct notice){.reason = REASON_HOT, .address = address});
}
