// SPDX-License-Identifier: MIT OR GPL-2.0
// Records the tasks of StarPU 1.3 and 1.4, and their dependencies.
#pragma once
#include "scripts.h"

enum { STARPU_JOB_TASK = 8 };
enum { STARPU_R = 1, STARPU_W = 2, STARPU_SCRATCH = 4, STARPU_REDUX = 8, STARPU_COMMUTE = 16 };
/// The flags that have no effect on dependencies. Only 1.4 has NOFOOTPRINT.
enum { STARPU_SSEND = 1 << 5, STARPU_LOCALITY = 1 << 6, STARPU_NOFOOTPRINT = 1 << 10 };
enum { STARPU_SEND_REQUEST, STARPU_RECEIVE_REQUEST };

static __always_inline __u64 starpu_name(__u64 task, __u64 to_name, __u64 to_symbol) {
    enum { LOW = (1 << STARPU_OFFSET_BITS) - 1 };
    __u64 name = read_word(task), codelet = read_word(task + (to_name & LOW));
    if (name || !codelet) return name;
    __u64 model = read_word(codelet + (to_symbol & LOW));
    __u64 symbol = model ? read_word(model + (to_symbol >> STARPU_OFFSET_BITS)) : 0;
    __u8 first = 0;
    if (symbol) read_user(&first, sizeof first, symbol);
    return first ? symbol : read_word(codelet + (to_name >> STARPU_OFFSET_BITS));
}

__noinline int starpu_run(struct thread *thread, enum act act, __u64 job, __u64 to_name, __u64 to_symbol) {
    __u64 task = read_word(job + STARPU_JOB_TASK), name = act == ACT_ENTER ? starpu_name(task, to_name, to_symbol) : 0;
    return write_region(thread, act, &(struct region){{task, 0, RUNTIME_STARPU}, 0, name, PART_TASK});
}

/// StarPU compares whole modes, so a read with any other flag, such as COMMUTE, is exclusive.
static __always_inline enum sharing starpu_sharing(__u32 mode) {
    mode &= ~(STARPU_SSEND | STARPU_LOCALITY | STARPU_NOFOOTPRINT);
    return mode & STARPU_W && mode & STARPU_COMMUTE ? SHARING_COMMUTE
           : mode == STARPU_R                       ? SHARING_READ
           : mode == STARPU_REDUX                   ? SHARING_REDUCE
                                                    : SHARING_EXCLUSIVE;
}

/// 1.4 has one more parameter, in second place.
static __always_inline void starpu_access(struct thread *thread, const __u64 *arguments, __u64 slot, int is_1_4,
                                          __u64 consistency_at, __u32 consistency_mask) {
    __u64 last = arguments[1 + is_1_4], handle = arguments[3 + is_1_4];
    __u32 mode = arguments[4 + is_1_4], is_task_consistent = is_1_4 ? (__u32)entry_argument(arguments, slot, 6) : arguments[5];
    if (mode & STARPU_SCRATCH || !is_task_consistent || !(read_int(handle + consistency_at) & consistency_mask)) return;
    write_relation(thread, RELATION_ACCESS, &(struct relation_words){arguments[0], last, handle, starpu_sharing(mode)},
                   4);
}

/// Every request of StarPU-MPI passes here. An internal one only buffers a message that has come before its receive.
static __always_inline void starpu_transfer(struct thread *thread, const __u64 *arguments, __u64 slot) {
    enum { TYPE = 9, IS_CONSISTENT = 11, IS_INTERNAL = 12 };
    __u32 type = (__u32)entry_argument(arguments, slot, TYPE);
    if (!arguments[0] || type > STARPU_RECEIVE_REQUEST || (__u32)entry_argument(arguments, slot, IS_INTERNAL)) return;
    __u32 peer = arguments[1], is_consistent = (__u32)entry_argument(arguments, slot, IS_CONSISTENT);
    write_relation(thread, type == STARPU_SEND_REQUEST ? RELATION_SEND : RELATION_RECEIVE,
                   &(struct relation_words){arguments[0], peer, arguments[2], arguments[3], is_consistent}, 5);
}

/// The tags are variadic arguments. The first few follow the subject and the count in registers.
static __always_inline void starpu_tag_list(struct thread *thread, const __u64 *arguments, __u64 slot) {
    enum { IN_REGISTERS = REGISTER_ARGUMENTS - 2 };
    __u32 count = arguments[1];
    struct relation_words words = {arguments[0]};
    for (int nth = 0; nth < IN_REGISTERS; nth++) words.all[1 + nth] = arguments[2 + nth];
    write_relation(thread, RELATION_AFTER_TAGS, &words, 1 + (count < IN_REGISTERS ? count : IN_REGISTERS));
    if (count > IN_REGISTERS)
        write_relation_array(thread, RELATION_AFTER_TAGS, arguments[0], count - IN_REGISTERS,
                             slot + SLOT_BYTES);
}
