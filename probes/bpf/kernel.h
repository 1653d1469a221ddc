// SPDX-License-Identifier: MIT OR GPL-2.0
// The fields of the kernel's structures that the probes read. The loader relocates their offsets for the running kernel
// (CO-RE).
#pragma once
#include <linux/bpf.h>
#include <linux/types.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include ARCH_HEADER

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
    int nr;
    void *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live;
    int group_exit_code;
};

struct sigaction {
    void *sa_handler;
};

struct k_sigaction {
    struct sigaction sa;
};

struct sighand_struct {
    struct k_sigaction action[64];
};

struct super_block {
    __u32 s_dev;
    unsigned long s_magic;
};

struct inode {
    unsigned long i_ino;
    long long i_size;
    __u32 i_generation;
    unsigned short i_mode;
    struct super_block *i_sb;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
};

struct vfsmount {
    struct dentry *mnt_root;
};

struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};

struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};

struct fs_struct {
    struct path root, pwd;
};

struct file {
    struct inode *f_inode;
    struct path f_path;
    void *private_data;
};

struct socket {
    short type;
    struct file *file;
    struct sock *sk;
};

struct sock_common {
    unsigned short skc_family, skc_num, skc_dport;
};

struct sock {
    struct sock_common __sk_common;
    struct socket *sk_socket;
};

struct unix_sock {
    struct sock *peer;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct xol_area {
    unsigned long vaddr;
};

struct uprobes_state {
    struct xol_area *xol_area;
};

struct mm_struct {
    struct uprobes_state uprobes_state;
};

typedef struct {
    unsigned long sig[1];
} sigset_t;

struct sched_entity {
    __u64 sum_exec_runtime;
};

struct task_struct {
    unsigned int ptrace, __state;
    unsigned long sas_ss_sp, sas_ss_size, min_flt, maj_flt, nvcsw, nivcsw;
    struct thread_struct thread;
    struct sched_entity se;
    int pid, tgid, exit_code;
    char comm[16];
    struct task_struct *parent, *real_parent, *group_leader;
    struct pid *thread_pid;
    struct mm_struct *mm;
    struct files_struct *files;
    struct fs_struct *fs;
    struct signal_struct *signal;
    struct sighand_struct *sighand;
    sigset_t blocked;
};

struct linux_binprm {
    const char *filename;
};

struct bpf_iter_meta {
    void *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop
