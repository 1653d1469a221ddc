// SPDX-License-Identifier: MIT OR GPL-2.0
// Maps the areas for trampolines, asks the recorder for patches, and describes trampolines to the job's unwinder.
#pragma once
#include "threads.h"

#define MAX_AREAS 256
#define WATCHES 32768
#define WATCH_ATTEMPTS 16

static const struct area *areas[MAX_AREAS];
static __u32 area_count;

/// The addresses that the recorder has been asked about, each shifted left and with 1 added if it has a probe.
static __u64 watches[WATCHES];

static void *try_area_at(__u64 address) {
    void *area = map_at((void *)address, -1, 0, AREA_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS);
    if (area == (void *)address) return area;
    if (area) unmap(area, AREA_BYTES);
    return 0;
}

/// Returns NO_AREA on failure. It looks below the code first, since the heap grows up from the end of the program.
static __u64 map_area(__u64 code) {
    enum { STEPS = AREA_REACH / AREA_BYTES - 1 };
    __u64 start = code & -(__u64)AREA_BYTES;
    void *area = 0;
    errno = 0;
    for (__u64 step = 1; step <= STEPS && step * AREA_BYTES < start && !area && !errno; step++)
        area = try_area_at(start - step * AREA_BYTES);
    for (__u64 step = STEPS; step && !area && !errno; step--) area = try_area_at(start + step * AREA_BYTES);
    __u32 nth = area ? fetch_add_relaxed(&area_count, 1) : MAX_AREAS;
    if (nth >= MAX_AREAS) return NO_AREA;
    system_call(SYS_madvise, area, AREA_BYTES, MADV_NOHUGEPAGE);
    store_release(&areas[nth], area);
    return (__u64)area;
}

/// Sends a request that may lead to patches, and maps the areas that the recorder wants. Returns the answer.
static enum answer request_patches(struct recorder_request request) {
    request.handler = (__u64)hook_handler;
    for (;;) {
        if (load_relaxed(&area_count)) allow_recorder_access();
        REPLY reply = send_request(request);
        if (reply.content.answer != ANSWER_NEEDS_AREA || request.area == NO_AREA) return reply.content.answer;
        int is_ready = map_shared_memory(&reply, 0) && prepare_threads();
        request.area = is_ready ? map_area(reply.content.address) : NO_AREA;
    }
}

struct watch_request {
    /// The address, with the purpose in its top four bits.
    __u64 key, *slot;
    enum purpose purpose;
    int has_probe;
};

static void request_watch(void *argument) {
    struct watch_request *watch = argument;
    struct recorder_request request = {.purpose = watch->purpose, .address = watch->key << 4 >> 4};
    watch->has_probe = request_patches(request) == ANSWER_DONE;
    store_release(watch->slot, watch->key << 1 | watch->has_probe);
}

/// Asks the recorder about an address the first time that it is met. Returns whether the recorder has done as asked.
static __always_inline int watch_address(__u64 address, enum purpose purpose) {
    __u64 key = address | (__u64)(purpose - PURPOSE_RETURNS) << 60, *slot;
    for (__u32 attempt = 0; attempt < WATCH_ATTEMPTS; attempt++) {
        slot = &watches[((__u32)address * MODEL_HASH / (0x100000000 / WATCHES) + attempt) % WATCHES];
        __u64 known = load_acquire(slot);
        if (known >> 1 == key) return known & 1;
        if (!known) break;
    }
    struct watch_request request = {key, slot, purpose};
    run_unnoticed(request_watch, &request);
    return request.has_probe;
}

/// Another file may have taken the place of one that has been unloaded.
static void forget_watches(void) {
    for (int nth = 0; nth < WATCHES; nth++)
        if (load_relaxed(&watches[nth])) store_relaxed(&watches[nth], 0);
}

/// Answers `_Unwind_Find_FDE(address, bases)` for a trampoline, and returns 0 for other code.
static __u64 describe_trampoline(__u64 address, __u64 bases[3]) {
    const struct area *area = (void *)(address & -(__u64)AREA_BYTES);
    int is_area = 0;
    for (__u32 nth = 0; nth < load_relaxed(&area_count) && nth < MAX_AREAS; nth++)
        is_area |= area && load_acquire(&areas[nth]) == area;
    // The recorder may be adding rows. It writes them before their count.
    __u32 row_count = is_area ? load_acquire(&area->row_count) : 0;
    if (!row_count) return 0;
    const struct area_row *row = (const struct area_row *)((void *)area + AREA_BYTES) - 1;
    for (__u32 count = row_count, half; (half = count / 2); count -= half)
        row -= (row - half)->offset <= address % AREA_BYTES ? half : 0;
    // The unwinder is done with a table before it asks again, unless a signal handler interrupts it.
    static __thread struct trampoline_table tables[2];
    static __thread __u8 turn;
    struct trampoline_table *table = &tables[turn++ % 2];
    fill_trampoline_table(table, address, (__u64)area + row->original, row->depth);
    bases[0] = bases[1] = 0, bases[2] = address;
    return (__u64)&table->entry;
}
