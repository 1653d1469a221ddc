// SPDX-License-Identifier: MIT OR GPL-2.0
// Shorthands for declaring BPF maps.
#pragma once
#include <linux/bpf.h>
#include <linux/types.h>

#include <bpf/bpf_helpers.h>

#define ARRAY(name, value_type, entries)  \
    struct {                              \
        __uint(type, BPF_MAP_TYPE_ARRAY); \
        __uint(max_entries, entries);     \
        __type(key, __u32);               \
        __type(value, value_type);        \
    } name SEC(".maps")

#ifndef PLAIN
#define HASH_FLAGS BPF_F_NO_PREALLOC
#else
// Before Linux 6.1 it is unsafe for a probe to allocate map entries, and the kernel warns when it loads such a probe.
#define HASH_FLAGS 0
#endif

#define HASH(name, key_type, value_type, entries) \
    struct {                                      \
        __uint(type, BPF_MAP_TYPE_HASH);          \
        __uint(map_flags, HASH_FLAGS);            \
        __uint(max_entries, entries);             \
        __type(key, key_type);                    \
        __type(value, value_type);                \
    } name SEC(".maps")

#define RING(name, bytes)                   \
    struct {                                \
        __uint(type, BPF_MAP_TYPE_RINGBUF); \
        __uint(max_entries, bytes);         \
    } name SEC(".maps")

static __always_inline void *array_entry(void *array, __u32 index) { return bpf_map_lookup_elem(array, &index); }
