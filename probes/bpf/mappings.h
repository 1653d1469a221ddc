// SPDX-License-Identifier: MIT OR GPL-2.0
// Tells the recorder when the job maps code from a new file, or unmaps a library that has probes.
#pragma once
#include "stops.h"

/// Files that need no probes, or already have them for the whole job.
HASH(cleared_files, struct file_key, __u8, 16384);

/// Returns the file descriptor that the task is mapping as code, or -1. If the task is in `munmap`, stores the address.
static __always_inline int descriptor_mapped_as_code(struct task_struct *task, __u64 *unmapped) {
    enum { PROT_EXEC = 4, MAP_ANONYMOUS = 0x20 };
    const struct registers *registers = (void *)bpf_task_pt_regs(task);
    if (system_call_number(registers) == SYSCALL_MUNMAP) *unmapped = system_call_argument(registers, 0);
    int is_code = system_call_number(registers) == SYSCALL_MMAP && system_call_argument(registers, 2) & PROT_EXEC &&
                  !(system_call_argument(registers, 3) & MAP_ANONYMOUS);
    return is_code ? system_call_argument(registers, 4) : -1;
}

/// Every `mmap` passes this tracepoint, whichever loader makes it. So does every message that MPI copies with
/// `process_vm_readv`, so the common path must be short.
SEC("tp_btf/mmap_lock_released")
int on_mapping(__u64 *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct watch_key unmapped = {};
    __u32 descriptor = descriptor_mapped_as_code(task, &unmapped.address);
    struct thread *thread = descriptor != ~0u || unmapped.address ? thread_of(task) : 0;
    if (!thread) return 0;
    unmapped.pid = thread->pid;
    if (unmapped.address && !bpf_map_delete_elem(&watches, &unmapped))
        notify_recorder(&(struct notice){.reason = REASON_UNMAPPED, .address = unmapped.address});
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
    if (!bpf_map_lookup_elem(&cleared_files, &notice.file)) notify_recorder(&notice);
    return 0;
}
