// SPDX-License-Identifier: MIT OR GPL-2.0
// Stops a thread that installs a seccomp filter. The program is attached only on kernels where a filter sees the system
// call that return probes make.
#pragma once
#include "stops.h"

/// The thread stops when the system call returns. The recorder then finds the filter, and removes the return probes.
SEC("tp_btf/sys_enter")
int on_system_call(__u64 *context) {
    enum { PR_SET_SECCOMP = 22, SECCOMP_SET_MODE_FILTER = 1 };
    __u64 number = context[1];
    if (number != SYSCALL_PRCTL && number != SYSCALL_SECCOMP) return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    const struct registers *registers = (void *)bpf_task_pt_regs(task);
    __u32 request = system_call_argument(registers, 0);
    int installs = number == SYSCALL_PRCTL ? request == PR_SET_SECCOMP : request <= SECCOMP_SET_MODE_FILTER;
    if (installs && thread_of(task)) notify_recorder(&(struct notice){.reason = REASON_HAZARD});
    return 0;
}
