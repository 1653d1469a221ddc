// SPDX-License-Identifier: MIT OR GPL-2.0
// Reads and loops in the forms that the verifier accepts. With PLAIN defined, they use nothing that Linux 5.15 lacks.
#pragma once
#include "maps.h"

/// Hides a variable's value from the optimiser, so that it keeps a bounds check that only the verifier needs.
#define hide_value(value) asm volatile("" : "+r"(value))

#ifndef PLAIN
#define PROBE_SECTION "uprobe.s"
/// Unlike `bpf_probe_read_user`, this survives a page fault, which NUMA balancing can cause on any page at any time.
#define read_user(to, bytes, from) bpf_copy_from_user(to, bytes, (const void *)(from))
/// Calls `step(index, context)` up to `rounds` times, until it returns 1. `step` must be declared with LOOP_BODY.
#define repeat(rounds, step, context) bpf_loop(rounds, step, context, 0)
#define LOOP_BODY(step)
#else
// Before Linux 6.1 a uprobe cannot sleep. Before 5.17 the only loop of unknown length is a walk over a map.
#define PROBE_SECTION "uprobe"
#define read_user(to, bytes, from) bpf_probe_read_user(to, bytes, (const void *)(from))
ARRAY(turns, __u8, 1 << 18);

struct repetition {
    __u64 rounds;
    void *context;
};

#define repeat(rounds, step, context) \
    bpf_for_each_map_elem(&turns, each_##step, &(struct repetition){(__u32)(rounds), context}, 0)
#define LOOP_BODY(step)                                                                     \
    static long each_##step(void *map, __u32 *turn, void *value, struct repetition *loop) { \
        return *turn >= loop->rounds || step(*turn, loop->context);                         \
    }
#endif
