// SPDX-License-Identifier: MIT OR GPL-2.0
// Tracks whether the recording is on. The user switches it for the whole job, and an annotation for its own process.
// The later switch wins.
#pragma once
#include "platform.h"

struct switched {
    __u64 time, paused;
};

/// The last switch by an annotation in each process, by the serial number of its first thread.
HASH(switches, __u32, struct switched, 16384);

static __always_inline int is_paused(const struct thread *thread, const struct settings *config) {
    if (!config->has_switches) return config->paused;
    __u32 process = thread->process;
    struct switched *own = bpf_map_lookup_elem(&switches, &process);
    return own && own->time > config->switched ? own->paused : config->paused;
}

static __always_inline void set_switch(const struct thread *thread, struct switched state) {
    __u32 process = thread->process;
    bpf_map_update_elem(&switches, &process, &state, BPF_ANY);
}
