// SPDX-License-Identifier: MIT OR GPL-2.0
// The memory in a process that holds the trampolines of its patched code. The preloaded library maps it, and the
// recorder writes it. Nothing here is stored in a spool.
#pragma once
#include ARCH_HEADER
#include "records.h"

/// An area's size and alignment.
#define AREA_BYTES (1 << 20)
#define AREA_MAGIC 0x0065636172747200

/// The start of an area. Trampolines follow it, and an array of `area_row` grows down from the area's end.
struct area {
    __u64 magic;
    /// The function of the preloaded library that each hook calls.
    __u64 handler;
    /// The offset at which the trampolines end.
    __u32 used_bytes;
    __u32 row_count;
};

/// Says which instruction of the job the trampoline code from `offset` on stands for. Rows are sorted by `offset`.
struct area_row {
    __u32 offset;
    /// How far the stack pointer is below the value that it has at that instruction.
    __u32 depth;
    /// The instruction's address, relative to the area.
    __s64 original;
};

/// What a hook does.
enum program : uint32_t {
    /// The cookie is a `site_cookie`.
    PROGRAM_SITE,
    /// The cookie has an `action`.
    PROGRAM_RUNTIME,
    /// The hook is on the unwinder's search for a function's unwind table, and answers for trampolines.
    PROGRAM_UNWINDER,
};

/// What the recorder stores with each hook.
struct hook_data {
    __u64 cookie;
    /// The address of the probed instruction in the process.
    __u64 address;
    __u32 program;
    /// Tells apart the hooks on one instruction.
    __u32 group;
};

/// The part of a trampoline that describes a hook.
struct hook_record {
    __u32 offset, may_return;
    struct hook_data data;
};
