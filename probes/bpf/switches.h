// SPDX-License-Identifier: MIT OR GPL-2.0
// Tracks whether the recording is on. The user switches it for the whole job, and an annotation for its own process.
// The later switch wins.
#pragma once
#include "platform.h"

/// The last switch by an annotation with a uprobe, by the serial number of the process's first thread.
HASH(switches, __u32, __u64, 16384);

static __always_inline struct hits *process_marks(const struct thread *thread) {
    return array_entry(&marks, thread->pid % MARKS);
}

/// The process's last switch, by a uprobe or in the preloaded library; 0 if there is none.
static __always_inline __u64 own_switch(const struct thread *thread) {
    __u32 process = thread->process;
    __u64 *found = bpf_map_lookup_elem(&switches, &process), own = found ? *found : 0;
    struct hits *shared = process_marks(thread);
    __u64 other = shared && shared->switch_owner == thread->pid ? shared->switched : 0;
    return own > other ? own : other;
}

__noinline int is_paused_by_own_switch(struct thread *thread) {
    struct settings *config = array_entry(&settings, 0);
    if (!thread || !config) return 0;
    // Another process may have overwritten a switch by the preloaded library. The merge then decides.
    struct hits *shared = process_marks(thread);
    if (config->moves_probes && shared && shared->switch_owner && shared->switch_owner != thread->pid) return 0;
    __u64 own = own_switch(thread);
    return own >> 1 > config->switched ? own & 1 : config->paused;
}

static __always_inline int is_paused(struct thread *thread, const struct settings *config) {
    return config->has_switches ? is_paused_by_own_switch(thread) : config->paused;
}

static __always_inline void set_switch(const struct thread *thread, __u64 switched) {
    __u32 process = thread->process;
    bpf_map_update_elem(&switches, &process, &switched, BPF_ANY);
    struct hits *shared = process_marks(thread);
    if (shared) shared->switch_owner = thread->pid, shared->switched = switched;
}

/// For a process that has ended.
static __always_inline void forget_switch(const struct thread *thread) {
    bpf_map_delete_elem(&switches, &(__u32){thread->process});
    struct hits *shared = process_marks(thread);
    // Its id may be reused, and must not bring the switch along.
    if (shared && shared->switch_owner == thread->pid) shared->switch_owner = ~0ull;
}
