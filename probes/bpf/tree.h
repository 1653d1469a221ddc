// SPDX-License-Identifier: MIT OR GPL-2.0
// Who belongs to the job, and what code it loads. These programs run for every task on the machine, and leave at once
// for outsiders.
#pragma once
#include "user_events.h"
#include "handles.h"
#include "stops.h"
#include "switches.h"

#define TREE_RING_BYTES (1 << 22)

RING(tree, TREE_RING_BYTES);
/// Files that need no probes, or have them for the whole job.
HASH(cleared_files, struct file_key, __u8, 16384);

/// The pids of the processes that have started a thread of their own, which they may join. The recorder takes them out.
HASH(threaded, __u32, __u8, 16384);

static __always_inline void write_tree_record(void *record, __u64 bytes) {
    if (push(&tree, record, bytes, TREE_RING_BYTES / 4)) count(lost_tree_records);
}

/// Threads that are to become members, by their ids, and whether the parent of their process is to be one too.
HASH(attach_targets, __u32, __u8, 65536);

/// A thread that is attached may be one of MPI's own, and so counts as a helper until it has something to show.
static __always_inline struct thread *admit(struct task_struct *task, struct thread *parent, int is_attached) {
    struct counters *all = entry(&counters, 0);
    struct thread *child = bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!all || !child) {
        count(untracked_threads);
        return 0;
    }
    child->id = __sync_fetch_and_add(&all->last_thread, 1) + 1;
    child->process = parent && task->pid != task->tgid ? parent->process : child->id;
    child->helper = parent && (parent->helper || parent->call.sp);
    child->schedule.since = bpf_ktime_get_ns();
    child->schedule.runtime = task->se.sum_exec_runtime;
    child->schedule.is_away = 1;
    child->mark = visible_id(task) % MARKS;
    __u32 pid = child->pid = visible_id(task->group_leader), origin = parent ? parent->process : 0;
    struct switched *found = bpf_map_lookup_elem(&switches, &origin), inherited = found ? *found : (struct switched){};
    if (found && child->process == child->id) set_switch(child, inherited);
    if (child->process != child->id && !child->helper) bpf_map_update_elem(&threaded, &pid, &(__u8){0}, BPF_ANY);
    struct {
        struct header header;
        struct creation creation;
    } record = {
        header_of(child->id, child->schedule.since, KIND_CREATION, sizeof record.creation),
        {parent ? parent->id : 0, child->process, pid, visible_id(task), child->helper || is_attached,
         task->thread.fsbase, inherited.time, inherited.paused},
    };
    write_tree_record(&record, sizeof record);
    return child;
}

/// A thread waits for its process, and that for its parent. The helper runs the iterator until none is left.
static __always_inline void attach(struct task_struct *task) {
    struct counters *all = entry(&counters, 0);
    if (!all) return;
    all->namespace_level = bpf_get_current_task_btf()->thread_pid->level;
    __u32 tid = visible_id(task);
    __u8 *has_parent = bpf_map_lookup_elem(&attach_targets, &tid);
    if (!has_parent) return;
    int is_first = task->pid == task->tgid;
    struct thread *parent = is_first ? thread_of(task->real_parent) : thread_of(task->group_leader);
    if (!parent && (!is_first || *has_parent)) return;
    if (!thread_of(task)) admit(task, parent, 1);
    bpf_map_delete_elem(&attach_targets, &tid);
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *context) {
    struct task_struct *parent_task = (void *)context[0], *task = (void *)context[1];
    struct thread *parent = thread_of(parent_task), *child = parent ? admit(task, parent, 0) : 0;
    if (child && task->pid != task->tgid)
        child->has_escaped = parent->has_escaped || (is_ptraced(parent_task) && !task->ptrace);
    return 0;
}

/// A child that escapes `ptrace` on purpose and shares its parent's memory is about to attach to the parent.
SEC("tp_btf/task_newtask")
int on_clone(__u64 *context) {
    enum { CLONE_VM = 0x100, CLONE_THREAD = 0x10000, CLONE_UNTRACED = 0x800000 };
    struct task_struct *task = bpf_get_current_task_btf();
    if ((context[1] & (CLONE_VM | CLONE_THREAD | CLONE_UNTRACED)) != (CLONE_VM | CLONE_UNTRACED)) return 0;
    if (thread_of(task) && is_ptraced(task)) notify(&(struct notice){.reason = REASON_SELF_DEBUG});
    return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *context) {
    struct task_struct *task = (void *)context[0];
    struct linux_binprm *program = (void *)context[2];
    struct thread *thread = thread_of(task);
    if (!thread) return 0;
    thread->call.sp = thread->helper = thread->frames.floor = 0;
    if (thread->tally.traps) {
        thread->version++;
        fence();
        thread->now = bpf_ktime_get_ns();
        write_frame(thread, STEP_REPLACED, &(struct frame){});
        flush(thread);
        fence();
        thread->version++;
    }
    __builtin_memset(thread->type_sizes, 0, sizeof thread->type_sizes);
    struct header *header = (void *)thread->scratch;
    struct exec *exec = (void *)(header + 1);
    *header = header_of(thread->id, bpf_ktime_get_ns(), KIND_EXEC, sizeof *exec);
    __builtin_memset(&thread->scratch[2], 0, sizeof *exec);
    bpf_probe_read_kernel_str(exec->path, sizeof exec->path, program->filename);
    write_tree_record(header, sizeof *header + sizeof *exec);
    struct settings *config = entry(&settings, 0);
    if (!config || is_ptraced(task)) return 0;
    notify(&(struct notice){.reason = REASON_EXECUTED});
    // The program may have privileges, and the helper is not there to see to it. A thread that has slipped away from
    // `ptrace` on purpose now bears the id of a process that its user may put probes into.
    if (config->is_restricted && thread->has_escaped) bpf_send_signal(SIGKILL);
    if (config->is_restricted) bpf_task_storage_delete(&threads, task);
    return 0;
}

SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *context) {
    struct task_struct *task = (void *)context[0];
    struct thread *thread = thread_of(task);
    if (!thread) return 0;
    struct plan *plan = entry(&plans, thread->call.id);
    // It stays odd: the EXIT record is the last word on this thread.
    thread->version++;
    fence();
    if (plan && thread->call.sp && !thread->call.announced) write_enter(thread, plan);
    flush(thread);
    forget_handles(thread);
    if (!task->signal->live.counter) bpf_map_delete_elem(&switches, &(__u32){thread->process});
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

/// Every `mmap` passes here, whichever loader makes it. So does each message that MPI copies with `process_vm_readv`.
SEC("tp_btf/mmap_lock_released")
int on_mapping(__u64 *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct watch_key unmapped = {};
    __u32 descriptor = descriptor_mapped_as_code(task, &unmapped.address);
    struct thread *thread = descriptor != ~0u || unmapped.address ? thread_of(task) : 0;
    if (!thread) return 0;
    unmapped.pid = thread->pid;
    if (unmapped.address && !bpf_map_delete_elem(&watches, &unmapped))
        notify(&(struct notice){.reason = REASON_UNMAPPED, .address = unmapped.address});
    if (descriptor == ~0u) return 0;
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    struct file *file = 0;
    if (descriptor >= BPF_CORE_READ(table, max_fds)) return 0;
    bpf_probe_read_kernel(&file, sizeof file, BPF_CORE_READ(table, fd) + descriptor);
    if (!file) return 0;
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    struct notice notice = {
        .file = {BPF_CORE_READ(inode, i_ino), BPF_CORE_READ(inode, i_size), BPF_CORE_READ(inode, i_sb, s_dev),
                 BPF_CORE_READ(inode, i_generation)},
        .reason = REASON_MAPPED,
        .detail = descriptor,
    };
    if (!bpf_map_lookup_elem(&cleared_files, &notice.file)) notify(&notice);
    return 0;
}

struct snapshot {
    struct header header;
    struct tally tally;
    __u8 records[BATCH_BYTES + RECORD_BYTES];
};

ARRAY(snapshots, struct snapshot, 1);

/// Run by the recorder, so that what a thread holds reaches the spool even if it makes no further call. A thread that
/// is never seen outside a probe is busy enough to empty its batch by itself.
SEC("iter/task")
int visit_threads(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    struct settings *config = entry(&settings, 0);
    if (task && config && config->is_attaching) {
        attach(task);
        return 0;
    }
    struct thread *thread = task ? thread_of(task) : 0;
    struct snapshot *snapshot = entry(&snapshots, 0);
    if (!thread || !snapshot || !thread->tally.traps) return 0;
    for (int attempt = 0; attempt < 16; attempt++) {
        __u32 version = thread->version;
        fence();
        __u64 bytes = thread->batch_bytes;
        if (version % 2 || bytes > sizeof snapshot->records) continue;
        snapshot->tally = thread->tally;
        bpf_probe_read_kernel(snapshot->records, bytes, thread->batch);
        fence();
        if (version != thread->version) continue;
        snapshot->header = header_of(thread->id, bpf_ktime_get_ns(), KIND_TALLY, sizeof snapshot->tally + bytes);
        bpf_seq_write(context->meta->seq, snapshot, sizeof snapshot->header + sizeof snapshot->tally + bytes);
        break;
    }
    return 0;
}
