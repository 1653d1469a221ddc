// SPDX-License-Identifier: MIT OR GPL-2.0
// Follows the job's process tree: thread creation, exec and exit. These programs run for every task on the machine, and
// return at once for tasks outside the job.
#pragma once
#include "user_events.h"
#include "handles.h"
#include "stops.h"
#include "switches.h"

#define TREE_RING_BYTES (1 << 22)

RING(tree, TREE_RING_BYTES);
/// The pids of processes that have created a thread, and so may call `pthread_join`. The recorder removes the entries.
HASH(threaded, __u32, __u8, 16384);

static __always_inline void write_tree_record(void *record, __u64 bytes) {
    if (ring_output(&tree, record, bytes, TREE_RING_BYTES / 4)) increment(lost_tree_records);
}

/// Makes a task a member of the job. An attached thread may be internal to MPI, so it is reported as such until it has
/// events.
static __always_inline struct thread *add_thread(struct task_struct *task, struct thread *parent, int is_attached) {
    struct counters *all = array_entry(&counters, 0);
    struct thread *child = bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!all || !child) {
        increment(untracked_threads);
        return 0;
    }
    child->id = __sync_fetch_and_add(&all->last_thread, 1) + 1;
    child->process = parent && task->pid != task->tgid ? parent->process : child->id;
    child->is_mpi_internal = parent && (parent->is_mpi_internal || parent->call.sp);
    child->schedule.since = bpf_ktime_get_ns();
    child->schedule.runtime = task->se.sum_exec_runtime;
    child->schedule.is_off_cpu = 1;
    child->tid = visible_id(task);
    child->mark = child->tid % MARKS;
    __u32 pid = child->pid = visible_id(task->group_leader);
    __u64 inherited = parent ? own_switch(parent) : 0;
    if (inherited && child->process == child->id) set_switch(child, inherited);
    if (child->process != child->id && !child->is_mpi_internal)
        bpf_map_update_elem(&threaded, &pid, &(__u8){0}, BPF_ANY);
    struct {
        struct header header;
        struct creation creation;
    } record = {
        header_of(child->id, child->schedule.since, KIND_CREATION, sizeof record.creation),
        {parent ? parent->id : 0, child->process, pid, child->tid, child->is_mpi_internal || is_attached,
         thread_pointer(task), inherited >> 1, inherited & 1},
    };
    write_tree_record(&record, sizeof record);
    return child;
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *context) {
    struct task_struct *parent_task = (void *)context[0], *task = (void *)context[1];
    struct thread *parent = thread_of(parent_task), *child = parent ? add_thread(task, parent, 0) : 0;
    if (child && task->pid != task->tgid)
        child->avoids_ptrace = parent->avoids_ptrace || (is_ptraced(parent_task) && !task->ptrace);
    return 0;
}

/// A child that avoids ptrace on purpose and shares its parent's memory is about to attach to the parent.
SEC("tp_btf/task_newtask")
int on_clone(__u64 *context) {
    enum { CLONE_VM = 0x100, CLONE_THREAD = 0x10000, CLONE_UNTRACED = 0x800000 };
    struct task_struct *task = bpf_get_current_task_btf();
    if ((context[1] & (CLONE_VM | CLONE_THREAD | CLONE_UNTRACED)) != (CLONE_VM | CLONE_UNTRACED)) return 0;
    if (thread_of(task) && is_ptraced(task)) notify_recorder(&(struct notice){.reason = REASON_SELF_DEBUG});
    return 0;
}

/// Whether the program's name contains "gdb" or "lldb". Those take far longer to start than the helper takes to detach.
static __always_inline int is_debugger(struct task_struct *task) {
    enum { GDB = 'g' << 16 | 'd' << 8 | 'b', LLDB = 'l' << 24 | 'l' << 16 | 'd' << 8 | 'b' };
    __u8 name[THREAD_NAME_BYTES] = {};
    bpf_probe_read_kernel_str(name, sizeof name, task->comm);
    __u32 last = 0;
    for (int nth = 0; nth < sizeof name; nth++) {
        last = last << 8 | name[nth];
        if ((last & 0xffffff) == GDB || last == LLDB) return 1;
    }
    return 0;
}

/// The debugger may be about to attach to a process of the job, which can have only one tracer.
static __always_inline int report_debugger(struct task_struct *task) {
    if (!is_debugger(task)) return 0;
    struct notice notice = {.reason = REASON_DEBUGGER, .pid = visible_id(task)};
    bpf_ringbuf_output(&late_notices, &notice, sizeof notice, BPF_RB_FORCE_WAKEUP);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *context) {
    struct task_struct *task = (void *)context[0];
    struct linux_binprm *program = (void *)context[2];
    struct thread *thread = thread_of(task);
    if (!thread) return report_debugger(task);
    thread->tid = thread->pid;
    thread->call.sp = thread->is_mpi_internal = thread->frames.floor = 0;
    struct settings *config = array_entry(&settings, 0);
    if (thread->tally.traps || (config && config->moves_probes)) {
        begin_update(thread);
        thread->now = bpf_ktime_get_ns();
        write_frame(thread, STEP_REPLACED, &(struct frame){});
        flush(thread);
        end_update(thread);
    }
    __builtin_memset(thread->type_sizes, 0, sizeof thread->type_sizes);
    struct header *header = (void *)thread->scratch;
    struct exec *exec = (void *)(header + 1);
    *header = header_of(thread->id, bpf_ktime_get_ns(), KIND_EXEC, sizeof *exec);
    __builtin_memset(&thread->scratch[2], 0, sizeof *exec);
    bpf_probe_read_kernel_str(exec->path, sizeof exec->path, program->filename);
    write_tree_record(header, sizeof *header + sizeof *exec);
    if (!config || is_ptraced(task)) return 0;
    notify_recorder(&(struct notice){.reason = REASON_EXECUTED});
    // The new program may be privileged, and without ptrace the helper cannot check that. A thread that avoided ptrace
    // on purpose now has the pid of a process that its user may put probes into, so it is killed.
    if (config->is_restricted && thread->avoids_ptrace) bpf_send_signal(SIGKILL);
    if (config->is_restricted) bpf_task_storage_delete(&threads, task);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *context) {
    struct task_struct *task = (void *)context[0];
    struct thread *thread = thread_of(task);
    if (!thread) return 0;
    struct plan *plan = array_entry(&plans, thread->call.id);
    // The update never ends, so that no snapshot of this thread follows its EXIT record.
    begin_update(thread);
    if (plan && thread->call.sp && !thread->call.announced) write_enter(thread, plan);
    flush(thread);
    forget_handles(thread);
    if (!task->signal->live.counter) forget_switch(thread);
    struct {
        struct header header;
        struct exit exit;
    } record = {
        header_of(thread->id, bpf_ktime_get_ns(), KIND_EXIT, sizeof record.exit),
        {thread->tally, task->signal->group_exit_code ?: task->exit_code, !task->signal->live.counter},
    };
    __u64 own[2] = {}, first[2] = {};
    bpf_probe_read_kernel_str(own, sizeof own, task->comm);
    bpf_probe_read_kernel_str(first, sizeof first, task->group_leader->comm);
    if (own[0] != first[0] || own[1] != first[1]) __builtin_memcpy(record.exit.name, own, sizeof own);
    write_tree_record(&record, sizeof record);
    return 0;
}
