// SPDX-License-Identifier: MIT OR GPL-2.0
// Describes the file behind a descriptor, from the kernel's own structures. So it does not matter how the process has
// come by the descriptor.
#pragma once
#include "batch.h"

/// A deeper path loses its outermost folders.
#define MAX_FOLDERS 64
#define MAX_PATH_CHUNKS 17

static __always_inline struct file *file_of(__u32 descriptor) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    struct file *file = 0;
    if (descriptor < BPF_CORE_READ(table, max_fds))
        bpf_probe_read_kernel(&file, sizeof file, BPF_CORE_READ(table, fd) + descriptor);
    return file;
}

static __always_inline void commit_path(struct thread *thread, char *text, enum path_part part, __u64 bytes) {
    hide_value(bytes);
    if (bytes && bytes <= CHUNK_BYTES) commit_record(thread, text, KIND_PATH, bytes)->detail = part;
}

/// Writes the name at `thread->walk`, and moves that one folder up. Returns 1 at the root.
__noinline int write_parent(struct thread *thread) {
    if (!thread) return 1;
    struct task_struct *task = bpf_get_current_task_btf();
    struct dentry *entry = (void *)thread->walk.entry, *parent = BPF_CORE_READ(entry, d_parent);
    struct vfsmount *mounted = (void *)thread->walk.mount;
    if (entry == BPF_CORE_READ(task, fs, root.dentry) && mounted == BPF_CORE_READ(task, fs, root.mnt)) return 1;
    if (entry == BPF_CORE_READ(mounted, mnt_root)) {
        __u64 offset = __builtin_preserve_field_info(((struct mount *)0)->mnt, BPF_FIELD_BYTE_OFFSET);
        struct mount *mount = (void *)mounted - offset, *above = BPF_CORE_READ(mount, mnt_parent);
        thread->walk.entry = (__u64)BPF_CORE_READ(mount, mnt_mountpoint);
        thread->walk.mount = (__u64)above + offset;
        return above == mount;
    }
    char *text = begin_record(thread);
    commit_path(thread, text, PATH_PARENT, bpf_probe_read_kernel_str(text, CHUNK_BYTES, BPF_CORE_READ(entry, d_name.name)));
    thread->walk.entry = (__u64)parent;
    return parent == entry;
}

__noinline int write_parents(struct thread *thread, __u64 entry, __u64 mount) {
    if (!thread) return 0;
    thread->walk.entry = entry, thread->walk.mount = mount;
    for (int nth = 0; nth < MAX_FOLDERS && entry && !write_parent(thread); nth++);
    return 0;
}

static __always_inline void write_path_of(struct thread *thread, struct file *file) {
    write_parents(thread, (__u64)BPF_CORE_READ(file, f_path.dentry), (__u64)BPF_CORE_READ(file, f_path.mnt));
}

/// The kernel has just read the path, so this takes no page fault.
#define read_path_byte(to, from) bpf_probe_read_user(to, 1, (const void *)(from))

/// Returns whether the path goes on.
__noinline int write_path_chunk(struct thread *thread, __u64 from) {
    if (!thread) return 0;
    char *text = begin_record(thread);
    long bytes = bpf_probe_read_user_str(text, CHUNK_BYTES, (void *)from);
    commit_path(thread, text, PATH_TEXT, bytes);
    return bytes == CHUNK_BYTES;
}

/// Writes a path that the job has passed to the kernel, and the folder that it is relative to.
__noinline int write_path(struct thread *thread, __s32 folder, __u64 path) {
    struct task_struct *task = bpf_get_current_task_btf();
    char first = 0;
    if (!thread || read_path_byte(&first, path)) return 0;
    for (int nth = 0; nth < MAX_PATH_CHUNKS && write_path_chunk(thread, path + nth * (CHUNK_BYTES - 1)); nth++);
    if (first == '/') return 0;
    if (folder >= 0) return write_path_of(thread, file_of(folder)), 0;
    return write_parents(thread, (__u64)BPF_CORE_READ(task, fs, pwd.dentry), (__u64)BPF_CORE_READ(task, fs, pwd.mnt));
}

static __always_inline void describe_socket(struct description *to, struct socket *socket, __u32 inode) {
    enum { FAMILY_UNIX = 1, FAMILY_INET = 2, FAMILY_INET6 = 10, STREAM = 1 };
    struct sock *sock = BPF_CORE_READ(socket, sk);
    __u16 family = BPF_CORE_READ(socket, type) == STREAM ? BPF_CORE_READ(sock, __sk_common.skc_family) : 0;
    to->type = TYPE_OTHER_SOCKET;
    if (family == FAMILY_UNIX) {
        struct unix_sock *own = (void *)sock;
        to->type = TYPE_UNIX, to->own = inode, to->peer = BPF_CORE_READ(own, peer, sk_socket, file, f_inode, i_ino);
    } else if (family == FAMILY_INET || family == FAMILY_INET6) {
        to->type = TYPE_TCP, to->own = BPF_CORE_READ(sock, __sk_common.skc_num);
        to->peer = __builtin_bswap16(BPF_CORE_READ(sock, __sk_common.skc_dport));
    }
}

/// Sets the file and the type in `found`. The file is 0 if the descriptor is not open. A file is described again each
/// second, so that a recording that has lost records, or its start, still has the names.
__noinline int describe_descriptor(struct thread *thread, __u32 descriptor, struct system_call *found, int is_new) {
    enum { ANONYMOUS_INODES = 0x09041934, MODE_TYPE = 0170000, MODE_PIPE = 0010000, MODE_SOCKET = 0140000 };
    struct file *file = file_of(descriptor);
    if (!thread || !found) return 0;
    found->file = 0;
    if (!file) return 0;
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    __u64 number = BPF_CORE_READ(inode, i_ino), slot = descriptor % KNOWN_FILES;
    hide_value(slot);
    struct known_file *known = &thread->known_files[slot % KNOWN_FILES];
    found->file = mix_key(number, BPF_CORE_READ(inode, i_sb, s_dev) ^ (__u64)BPF_CORE_READ(inode, i_generation) << 32);
    found->type = known->type;
    if (known->file == found->file && known->second == thread->now >> 30 && !is_new) return 0;

    struct description description = {found->file};
    __u32 mode = BPF_CORE_READ(inode, i_mode) & MODE_TYPE;
    if (mode == MODE_SOCKET)
        describe_socket(&description, BPF_CORE_READ(file, private_data), number);
    else if (mode == MODE_PIPE)
        description.type = TYPE_PIPE;
    else if (!mode || BPF_CORE_READ(inode, i_sb, s_magic) == ANONYMOUS_INODES)
        description.type = TYPE_ANONYMOUS;
    *known = (struct known_file){found->file, thread->now >> 30, found->type = description.type};
    if (description.type == TYPE_ANONYMOUS) return 0;
    if (description.type == TYPE_FILE) write_path_of(thread, file);
    struct description *record = begin_record(thread);
    *record = description;
    commit_record(thread, record, KIND_FILE, sizeof *record);
    return 0;
}
