// SPDX-License-Identifier: MIT OR GPL-2.0
// The task iterator. It adds the threads of a running job on an attach, and otherwise takes snapshots of the records
// that threads have not yet sent.
#pragma once
#include "tree.h"

/// The threads to add to the job, by id. The value says whether the parent process is being added too.
HASH(attach_targets, __u32, __u8, 65536);

/// A thread is added only after its process, and a process only after its parent. The helper runs the iterator until
/// `attach_targets` is empty.
static __always_inline void add_attached_thread(struct task_struct *task) {
    struct counters *all = array_entry(&counters, 0);
    if (!all) return;
    all->namespace_level = bpf_get_current_task_btf()->thread_pid->level;
    __u32 tid = visible_id(task);
    __u8 *has_parent = bpf_map_lookup_elem(&attach_targets, &tid);
    if (!has_parent) return;
    int is_first = task->pid == task->tgid;
    struct thread *parent = is_first ? thread_of(task->real_parent) : thread_of(task->group_leader);
    if (!parent && (!is_first || *has_parent)) return;
    if (!thread_of(task)) add_thread(task, parent, 1);
    bpf_map_delete_elem(&attach_targets, &tid);
}

struct snapshot {
    struct header header;
    struct tally tally;
    __u8 records[BATCH_BYTES + RECORD_BYTES];
};

ARRAY(snapshots, struct snapshot, 1);

/// The recorder runs this periodically, so that a thread's batch reaches the spool even if the thread makes no further
/// call. A thread that is inside a probe at every attempt is busy enough to flush its own batch.
SEC("iter/task")
int visit_threads(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    struct settings *config = array_entry(&settings, 0);
    if (task && config && config->is_attaching) {
        add_attached_thread(task);
        return 0;
    }
    struct thread *thread = task ? thread_of(task) : 0;
    struct snapshot *snapshot = array_entry(&snapshots, 0);
    if (!thread || !snapshot || !thread->tally.traps) return 0;
    for (int attempt = 0; attempt < 16; attempt++) {
        __u32 version = thread->version;
        acquire_fence();
        __u64 bytes = thread->batch_bytes;
        if (version % 2 || bytes > sizeof snapshot->records) continue;
        snapshot->tally = thread->tally;
        bpf_probe_read_kernel(snapshot->records, bytes, thread->batch);
        acquire_fence();
        if (version != thread->version) continue;
        snapshot->header = header_of(thread->id, bpf_ktime_get_ns(), KIND_TALLY, sizeof snapshot->tally + bytes);
        bpf_seq_write(context->meta->seq, snapshot, sizeof snapshot->header + sizeof snapshot->tally + bytes);
        break;
    }
    return 0;
}
