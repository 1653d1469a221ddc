// SPDX-License-Identifier: MIT OR GPL-2.0
// Saves a call's request handles on entry, because the library overwrites those that it completes.
#pragma once
#include "objects.h"

#define REQUEST_BYTES (sizeof(__u64) + STATUS_BYTES)
#define MIN_REQUESTS 1024

/// Allocates room for `count` requests. The previous buffer is not freed: a call in a suspended fiber may still write
/// its statuses there.
COLD int reserve_requests(struct thread *thread, __u64 count) {
    __u64 capacity = count > MIN_REQUESTS ? 2 * count : MIN_REQUESTS;
    __u8 *memory = (void *)system_call(SYS_mmap, 0, capacity * REQUEST_BYTES, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if ((long)memory < 0) return 0;
    thread->capacity = capacity, thread->handles = memory, thread->statuses = memory + capacity * sizeof(__u64);
    return 1;
}

/// If there is no memory for the handles, the merge counts the requests as unresolved.
static __always_inline void save_handles(struct thread *thread) {
    WITH_PLAN(thread, );
    __s32 count = plan->at.request_count == ABSENT ? 1 : argument(thread, plan->at.request_count);
    int fits = count > 0 && (count <= thread->capacity || reserve_requests(thread, count));
    thread->call.request_count = fits ? count : 0;
    read_user(thread->handles, thread->call.request_count * library->handle_bytes, argument(thread, plan->at.requests));
}

static __always_inline __u64 saved_handle(struct thread *thread, const struct library *library, __u32 index) {
    return read_handle(library, (__u64)thread->handles + (__u64)index * library->handle_bytes);
}
