// SPDX-License-Identifier: MIT OR GPL-2.0
// Records the tasks of StarPU 1.3, and their dependencies.
#pragma once
#include "scripts.h"

enum { STARPU_JOB_TASK = 8, STARPU_TASK_CODELET = 8, STARPU_MODEL_SYMBOL = 40 };
enum { STARPU_R = 1, STARPU_W = 2, STARPU_SCRATCH = 4, STARPU_REDUX = 8, STARPU_COMMUTE = 16 };

static __always_inline __u64 starpu_name(__u64 task, __u64 model_at, __u64 name_at) {
    __u64 name = read_word(task), codelet = read_word(task + STARPU_TASK_CODELET);
    if (name || !codelet) return name;
    __u64 model = read_word(codelet + model_at), symbol = model ? read_word(model + STARPU_MODEL_SYMBOL) : 0;
    __u8 first = 0;
    if (symbol) read_user(&first, sizeof first, symbol);
    return first ? symbol : read_word(codelet + name_at);
}

__noinline int starpu_run(struct thread *thread, enum act act, __u64 job, __u64 model_at, __u64 name_at) {
    __u64 task = read_word(job + STARPU_JOB_TASK), name = act == ACT_ENTER ? starpu_name(task, model_at, name_at) : 0;
    return write_region(thread, act, &(struct region){{task, 0, RUNTIME_STARPU}, 0, name, PART_TASK});
}

static __always_inline void starpu_access(struct thread *thread, const __u64 *arguments, __u64 consistency_at) {
    __u64 handle = arguments[3];
    __u32 mode = arguments[4], is_task_consistent = arguments[5];
    if (mode & STARPU_SCRATCH || !is_task_consistent || !read_int(handle + consistency_at)) return;
    enum sharing sharing = mode & STARPU_W && mode & STARPU_COMMUTE ? SHARING_COMMUTE
                           : mode & STARPU_W                        ? SHARING_EXCLUSIVE
                           : mode & STARPU_REDUX                    ? SHARING_REDUCE
                                                                    : SHARING_READ;
    write_relation(thread, RELATION_ACCESS, &(struct relation_words){arguments[0], arguments[1], handle, sharing}, 4);
}

/// The tags are variadic arguments. The first few follow the subject and the count in registers.
static __always_inline void starpu_tag_list(struct thread *thread, const __u64 *arguments, __u64 sp) {
    enum { IN_REGISTERS = REGISTER_ARGUMENTS - 2 };
    __u32 count = arguments[1];
    struct relation_words words = {arguments[0]};
    for (int nth = 0; nth < IN_REGISTERS; nth++) words.all[1 + nth] = arguments[2 + nth];
    write_relation(thread, RELATION_AFTER_TAGS, &words, 1 + (count < IN_REGISTERS ? count : IN_REGISTERS));
    if (count > IN_REGISTERS)
        write_relation_array(thread, RELATION_AFTER_TAGS, arguments[0], count - IN_REGISTERS,
                             sp + RETURN_ADDRESS_BYTES);
}
