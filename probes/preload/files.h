// SPDX-License-Identifier: MIT OR GPL-2.0
// Describes the file behind a descriptor by asking the kernel, and remembers the answer until the descriptor is closed.
#pragma once
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/stat.h>
#include <linux/unix_diag.h>
#include <netinet/in.h>

#include "scripts.h"

#define COUNTED_DESCRIPTORS 1024

/// How often descriptors have been closed: by their numbers, and in calls that do not name one in their first argument.
static __u32 closes[COUNTED_DESCRIPTORS], other_closes;
/// The state of seccomp when the process started. A filter that the job adds may end it for the calls that are made here.
static long seccomp_at_start;

/// The kernel has read the path without a fault only if the call has succeeded.
#define read_path_byte(to, from) (!(from) || !is_readable(from, 1) || (*(to) = *(const char *)(from), 0))

static void write_text(struct thread *thread, enum path_part part, const char *text, long bytes) {
    for (long at = 0; at < bytes; at += CHUNK_BYTES - 1) {
        char *chunk = begin_record(thread);
        __u64 length = bytes - at < CHUNK_BYTES - 1 ? bytes - at : CHUNK_BYTES - 1;
        memcpy(chunk, text + at, length);
        chunk[length] = 0;
        commit_record(thread, chunk, KIND_PATH, length + 1)->detail = part;
    }
}

static long path_of_descriptor(char *to, int descriptor) {
    char link[48];
    snprintf(link, sizeof link, "/proc/thread-self/fd/%d", descriptor);
    return system_call(SYS_readlinkat, -100, link, to, PATH_MAX);
}

static int may_ask_kernel(void) { return system_call(SYS_prctl, PR_GET_SECCOMP) == seccomp_at_start; }

struct file_question {
    struct thread *thread;
    int descriptor;
    const char *path;
    struct description answer;
};

static void write_folder(void *argument) {
    struct file_question *question = argument;
    char path[PATH_MAX];
    if (!may_ask_kernel()) return;
    long bytes = question->descriptor < 0 ? system_call(SYS_getcwd, path, sizeof path) - 1
                                          : path_of_descriptor(path, question->descriptor);
    write_text(question->thread, PATH_FOLDER, path, bytes);
}

/// Writes a path that the job has passed to the kernel, and the folder that it is relative to.
static void write_path(struct thread *thread, __s32 folder, __u64 from) {
    const char *path = (const char *)from;
    long bytes = 0;
    while (path && bytes < PATH_MAX && ((bytes && (from + bytes) % PAGE_BYTES) || is_readable(from + bytes, 1)) && path[bytes])
        bytes++;
    write_text(thread, PATH_TEXT, path, bytes);
    if (bytes && *path != '/') run_unnoticed(write_folder, &(struct file_question){thread, folder});
}

/// Returns 0 if the kernel does not tell.
static __u32 peer_inode(__u32 inode) {
    struct {
        struct nlmsghdr header;
        struct unix_diag_req request;
    } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
                  {AF_UNIX, .udiag_ino = inode, .udiag_show = UDIAG_SHOW_PEER, .udiag_cookie = {~0u, ~0u}}};
    struct {
        struct nlmsghdr header;
        struct unix_diag_msg socket;
        struct rtattr first;
        __u32 peer, others[32];
    } answer = {};
    long link = system_call(SYS_socket, AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (link < 0) return 0;
    system_call(SYS_sendto, link, &question, sizeof question);
    system_call(SYS_recvfrom, link, &answer, sizeof answer, MSG_DONTWAIT);
    system_call(SYS_close, link);
    return answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && answer.first.rta_type == UNIX_DIAG_PEER ? answer.peer : 0;
}

static void describe_socket(struct description *to, int descriptor, __u32 inode) {
    struct sockaddr_in6 own = {}, peer = {};
    int type = 0;
    system_call(SYS_getsockopt, descriptor, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    system_call(SYS_getsockname, descriptor, &own, &(socklen_t){sizeof own});
    system_call(SYS_getpeername, descriptor, &peer, &(socklen_t){sizeof peer});
    to->type = TYPE_OTHER_SOCKET;
    if (type == SOCK_STREAM && own.sin6_family == AF_UNIX)
        to->type = TYPE_UNIX, to->own = inode, to->peer = peer_inode(inode);
    // The port is at the same place in the addresses of both versions.
    if (type == SOCK_STREAM && (own.sin6_family == AF_INET || own.sin6_family == AF_INET6))
        to->type = TYPE_TCP, to->own = __builtin_bswap16(own.sin6_port), to->peer = __builtin_bswap16(peer.sin6_port);
}

static void write_description(void *argument) {
    // On a network file system, an ordinary `stat` may ask the server, or write the file's pages back.
    enum { EMPTY_PATH = 0x1000, DO_NOT_SYNC = 0x4000, MODE_TYPE = 0170000, MODE_PIPE = 0010000, MODE_SOCKET = 0140000 };
    struct file_question *question = argument;
    struct description *answer = &question->answer;
    struct statx status = {};
    char path[PATH_MAX];
    if (!may_ask_kernel()) return (void)(answer->file = 1);
    long error = system_call(SYS_statx, question->descriptor, "", EMPTY_PATH | DO_NOT_SYNC, STATX_TYPE | STATX_INO, &status);
    if (error == -EBADF) return;
    long bytes = path_of_descriptor(path, question->descriptor);
    // The path is part of the key, because a new file may have the inode of one that has been removed.
    __u64 hash = (__u64)status.stx_dev_major << 20 | status.stx_dev_minor, mode = status.stx_mode & MODE_TYPE;
    for (long at = 0; at < bytes && mode != MODE_PIPE; at++) hash = mix_key(hash, path[at]);
    answer->file = mix_key(status.stx_ino, hash);
    if (mode == MODE_SOCKET)
        describe_socket(answer, question->descriptor, status.stx_ino);
    else if (mode == MODE_PIPE)
        answer->type = TYPE_PIPE;
    else if (bytes > 0 && *path != '/')
        return (void)(answer->type = TYPE_ANONYMOUS);
    if (answer->type == TYPE_FILE) write_text(question->thread, PATH_TEXT, path, bytes);
    struct description *record = begin_record(question->thread);
    *record = *answer;
    commit_record(question->thread, record, KIND_FILE, sizeof *record);
}

/// As in `bpf/files.h`. A new descriptor is not remembered: the child of `posix_spawn` opens files with its parent's
/// memory.
static __always_inline void describe_descriptor(struct thread *thread, __u32 descriptor, struct system_call *found,
                                                int is_new) {
    struct known_file *known = &thread->known_files[descriptor % KNOWN_FILES];
    __u32 count = load_relaxed(&closes[descriptor % COUNTED_DESCRIPTORS]) + load_relaxed(&other_closes);
    __u64 version = (__u64)count << 32 | descriptor, *known_version = &thread->known_versions[descriptor % KNOWN_FILES];
    if (is_new || !known->file || *known_version != version || known->second != thread->now >> 30) {
        struct file_question question = {thread, descriptor};
        if ((int)descriptor >= 0) run_unnoticed(write_description, &question);
        *known = (struct known_file){question.answer.file, thread->now >> 30, question.answer.type};
        *known_version = is_new ? ~version : version;
    }
    found->file = known->file, found->type = known->type;
}
