// SPDX-License-Identifier: MIT OR GPL-2.0
// Writes the records of calls into an OpenMP runtime, with the dependences of tasks. It reads only what the runtime is
// about to read itself, at the places that the compilers' interfaces fix.
#pragma once
#include "arguments.h"
#include "batch.h"
#include "openmp_records.h"

struct openmp_hit {
    /// The call's slot, with and without the flags of a place.
    __u64 place, slot;
    __u64 arguments[REGISTER_ARGUMENTS];
    __u64 result;
};

static __always_inline void write_openmp_record(struct thread *thread, __u32 call, __u64 place, __u64 first, __u64 second,
                                                __u64 third) {
    struct openmp *record = begin_record(thread);
    record->place = place, record->words[0] = first, record->words[1] = second, record->words[2] = third;
    commit_record(thread, record, KIND_OPENMP, sizeof *record)->detail = call;
}

struct dependences {
    struct thread *thread;
    __u64 place, first;
    /// For libgomp: where each kind of entry ends. Those after the reads are `omp_depend_t` objects.
    __u32 writes_end, commutes_end, reads_end;
    __u32 is_kmp;
};

static long next_dependence(__u32 nth, struct dependences *list) {
    enum { KMP_BYTES = 24, KMP_FLAGS = 16, KMP_OUT = 2, KMP_MUTEX = 4, KMP_SET = 8 };
    enum { GOMP_IN = 1, GOMP_MUTEX = 4, GOMP_SET = 5 };
    __u64 entry = list->first + nth * (list->is_kmp ? KMP_BYTES : 8), address = read_word(entry), sharing;
    if (list->is_kmp) {
        __u8 flags = read_int(entry + KMP_FLAGS);
        sharing = flags & KMP_OUT     ? SHARING_EXCLUSIVE
                  : flags & KMP_MUTEX ? SHARING_COMMUTE
                  : flags & KMP_SET   ? SHARING_REDUCE
                                      : SHARING_READ;
    } else if (nth < list->reads_end) {
        sharing = nth < list->writes_end ? SHARING_EXCLUSIVE : nth < list->commutes_end ? SHARING_COMMUTE : SHARING_READ;
    } else {
        __u64 kind = read_word(address + 8);
        address = read_word(address);
        sharing = kind == GOMP_IN      ? SHARING_READ
                  : kind == GOMP_MUTEX ? SHARING_COMMUTE
                  : kind == GOMP_SET   ? SHARING_REDUCE
                                       : SHARING_EXCLUSIVE;
    }
    write_openmp_record(list->thread, OPENMP_DEPENDENCE, list->place, address, sharing, 0);
    return 0;
}
LOOP_BODY(next_dependence)

/// libgomp's array begins with its length and the number of writes, or with 0 and four numbers.
static __always_inline __u32 find_gomp_dependences(struct dependences *list, __u64 array) {
    __u64 count = read_word(array), is_long = !count;
    if (is_long) count = read_word(array + 8);
    list->first = array + (is_long ? 40 : 16);
    list->writes_end = read_word(array + (is_long ? 16 : 8));
    list->commutes_end = list->writes_end + (is_long ? read_word(array + 24) : 0);
    list->reads_end = is_long ? list->commutes_end + read_word(array + 32) : count;
    return count;
}

static __always_inline int ends_construct(enum openmp_call call) {
    return call == OPENMP_LOOP_END || call == OPENMP_BLOCK_END || call == OPENMP_UNSET_LOCK;
}

/// The function that the tasks of a call run, or 0 if it creates none.
static __always_inline __u64 task_function(enum openmp_call call, const struct openmp_hit *hit) {
    enum { KMP_ROUTINE = 8 };
    if (call == OPENMP_GOMP_TASK || call == OPENMP_GOMP_TASKLOOP) return hit->arguments[0];
    return call >= OPENMP_KMP_TASK ? read_word(hit->arguments[2] + KMP_ROUTINE) : 0;
}

__noinline int write_openmp(struct thread *thread, __u32 call, const struct openmp_hit *hit) {
    enum { GOMP_FLAGS = 6, GOMP_DEPENDENCES = 7, GOMP_HAS_DEPENDENCES = 8 };
    if (!thread || !hit) return 0;
    const __u64 *arguments = hit->arguments;
    __u64 first = 0, second = 0, third = 0;
    if (call == OPENMP_ARGUMENTS) first = arguments[0], second = arguments[1], third = arguments[2];
    if (call == OPENMP_UNSET_LOCK) first = arguments[0];
    if (call == OPENMP_GOMP_ALLOCATED) first = hit->result;
    if (call >= OPENMP_KMP_TASK) first = arguments[2], second = read_word(arguments[2]);
    write_openmp_record(thread, call, hit->place, first, second, third);

    struct dependences list = {thread, hit->place, .is_kmp = call != OPENMP_GOMP_TASK};
    __u32 count = 0;
    if (call == OPENMP_KMP_AWAIT) count = arguments[2], list.first = arguments[3];
    if (call == OPENMP_KMP_DEPENDENT_TASK) count = arguments[3], list.first = arguments[4];
    if (call == OPENMP_GOMP_TASK && entry_argument(arguments, hit->slot, GOMP_FLAGS) & GOMP_HAS_DEPENDENCES)
        count = find_gomp_dependences(&list, entry_argument(arguments, hit->slot, GOMP_DEPENDENCES));
    if ((__s32)count > 0) repeat(count, next_dependence, &list);
    return 0;
}
