// SPDX-License-Identifier: MIT OR GPL-2.0
// Follows the job's system calls. These programs are loaded only for `--io` and `--locks`. They run for every call on
// the machine, and so look at its number first.
#pragma once
#include "files.h"
#include "stops.h"
#include "switches.h"
#include "user_events.h"

#include "io.h"
#include "io_numbers.h"

/// For the estimate of the overhead: recording this many calls costs about as much as one uprobe.
#define CALLS_PER_TRAP 4

static __always_inline void read_system_arguments(struct system_arguments *to, const struct registers *registers) {
    *to = (struct system_arguments){{system_call_argument(registers, 0), system_call_argument(registers, 1),
                                     system_call_argument(registers, 2), system_call_argument(registers, 3),
                                     system_call_argument(registers, 4)}};
}

/// The count in `marks` tells the preloaded library not to fold its polls across the new records.
static __always_inline void end_records(struct thread *thread, __u64 written_before) {
    struct hits *own = array_entry(&marks, thread->mark);
    if (thread->tally.written_bytes + thread->batch_bytes != written_before && own) own->count++;
    thread->tally.traps += thread->system_calls++ % CALLS_PER_TRAP == 0;
    end_update(thread);
    if (thread->needs_room) wait_for_room(thread);
}

static __always_inline __u64 begin_records(struct thread *thread) {
    begin_update(thread);
    thread->now = bpf_ktime_get_ns();
    return thread->tally.written_bytes + thread->batch_bytes;
}

SEC("tp_btf/sys_enter")
int on_call_entry(__u64 *context) {
    __u32 call = io_call_of(context[1]);
    hide_value(call);
    struct settings *config = call ? array_entry(&settings, 0) : 0;
    if (!config || !is_followed_call(call, config->followed)) return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = thread_of(task);
    const struct registers *registers = (void *)bpf_task_pt_regs(task);
    if (!thread || !is_native_system_call(registers) || blocked_signals(task) == BUSY_SIGNALS || is_paused(thread, config))
        return 0;
    struct system_arguments arguments;
    read_system_arguments(&arguments, registers);
    if (call == IO_CLOSE || (call == IO_FUTEX && is_mutex_call(&arguments, MUTEX_RELEASED))) {
        __u64 written = begin_records(thread);
        write_deferred_records(thread);
        if (call == IO_CLOSE)
            describe_descriptor(thread, arguments.all[0], &thread->system_call, 0);
        else
            write_mutex(thread, MUTEX_RELEASED, arguments.all[0], 0);
        end_records(thread, written);
    }
    thread->system_call.call = call;
    thread->system_call.since = bpf_ktime_get_ns();
    return 0;
}

SEC("tp_btf/sys_exit")
int on_call_exit(__u64 *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    const struct registers *registers = (void *)bpf_task_pt_regs(task);
    __u32 call = io_call_of(system_call_number(registers));
    hide_value(call);
    struct settings *config = call ? array_entry(&settings, 0) : 0;
    struct thread *thread = config && is_followed_call(call, config->followed) ? thread_of(task) : 0;
    if (!thread || thread->system_call.call != call) return 0;
    struct system_arguments arguments;
    read_system_arguments(&arguments, registers);
    if (may_have_record(&thread->system_call, &arguments, context[1])) {
        __u64 written = begin_records(thread);
        write_system_call(thread, &thread->system_call, &arguments, context[1], config->followed);
        end_records(thread, written);
    }
    thread->system_call.call = IO_NONE;
    return 0;
}
