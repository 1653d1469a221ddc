// SPDX-License-Identifier: MIT OR GPL-2.0
// The program for probes in language and task runtimes. The cookie selects an `action`.
#pragma once
#include "hits.h"
#include "probe.h"
#include "r.h"
#include "starpu.h"

static __always_inline __u64 read_variable(__u64 address, __u8 action) {
    return read_word(action & ACTION_INDIRECT ? read_word(address) : address);
}

__noinline int write_runtime_phase(struct thread *thread, enum act act, __u32 runtime, __u32 part) {
    if (part == PART_START_UP)
        notify_recorder(&(struct notice){.reason = act == ACT_ENTER ? REASON_STARTING : REASON_STARTED});
    return write_region(thread, act,
                        &(struct region){{0, part == PART_COLLECTION ? COLLECTION_LEVEL : 0, runtime}, .part = part});
}

static __always_inline void run_action(struct thread *thread, struct registers *registers) {
    thread->now = bpf_ktime_get_ns();
    __s64 cookie = bpf_get_attach_cookie(registers);
    __s64 first = cookie << OPERAND_BITS >> (64 - OPERAND_BITS), second = cookie >> (64 - OPERAND_BITS);
    __u8 action = cookie;
    __u64 arguments[REGISTER_ARGUMENTS], ip = instruction_pointer(registers), slot = entry_slot(registers);
    copy_register_arguments(arguments, registers);
    count_hit(thread, ip);
    thread->tally.steps += (action & ACTION_STEPPED) != 0;
    switch (action % ACTION_INDIRECT) {
        case ACTION_R_ENTER:
            r_enter(thread, read_variable(ip + first, action), read_variable(ip + second, action));
            break;
        case ACTION_R_LEAVE:
            r_leave(thread, read_variable(ip + first, action));
            break;
        case ACTION_BEGIN_PART:
            write_runtime_phase(thread, ACT_ENTER, first, second);
            break;
        case ACTION_END_PART:
            write_runtime_phase(thread, ACT_LEAVE, first, second);
            break;
        case ACTION_STARPU_START:
            starpu_run(thread, ACT_ENTER, arguments[1], first, second);
            break;
        case ACTION_STARPU_END:
            starpu_run(thread, ACT_LEAVE, arguments[1], 0, 0);
            break;
        case ACTION_STARPU_1_3_ACCESS:
            starpu_access(thread, arguments, slot, 0, first, second);
            break;
        case ACTION_STARPU_1_4_ACCESS:
            starpu_access(thread, arguments, slot, 1, first, second);
            break;
        case ACTION_STARPU_TRANSFER:
            starpu_transfer(thread, arguments, slot);
            break;
        case ACTION_STARPU_TAG:
            write_relation(thread, RELATION_TAGGED,
                           &(struct relation_words){read_word(arguments[1] + STARPU_JOB_TASK), arguments[0]}, 2);
            break;
        case ACTION_STARPU_TAG_LIST:
            starpu_tag_list(thread, arguments, slot);
            break;
        case ACTION_RELATE:
            write_relation(thread, first, &(struct relation_words){arguments[0]}, 1);
            break;
        case ACTION_RELATE_ARRAY:
            write_relation_array(thread, first, arguments[0], (__u32)arguments[1], arguments[2]);
    }
}

PROBE(on_runtime, run_action)
