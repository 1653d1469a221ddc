// SPDX-License-Identifier: MIT OR GPL-2.0
// Sends requests to the recorder, which replies with shared memory. No file descriptor stays open, and nothing is
// printed if there is no recorder.
#pragma once
#include <pthread.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "platform.h"

#define MAX_DESCRIPTORS 3
#define SPARE_BUFFERS 64
/// The timeout is long, because the recorder may be busy reading the files of many ranks.
#define REPLY_TIMEOUT_SECONDS 120
/// Repeats a system call that a signal has interrupted. Sets `errno` if it fails.
#define RETRY(...)                                              \
    ({                                                          \
        long outcome;                                           \
        while ((outcome = system_call(__VA_ARGS__)) == -EINTR); \
        if (outcome < 0) errno = -outcome;                      \
        outcome;                                                \
    })

static struct sockaddr_un recorder = {AF_UNIX};
static socklen_t recorder_bytes;
static __u8 recorder_key[KEY_BYTES];
/// The process that has bound the socket: the recorder, or its parent. 0 if it is in another PID namespace.
static pid_t recorder_pid;

/// `name` has the form of ADDRESS_VARIABLE's value, or is null.
static void set_recorder(const char *name) {
    const char *key = name ? strchr(name, ':') : 0;
    if (!key || key - name >= sizeof recorder.sun_path - 1 || strlen(key + 1) != KEY_BYTES) return;
    memcpy(recorder.sun_path + 1, name, key - name);
    memcpy(recorder_key, key + 1, KEY_BYTES);
    recorder_bytes = offsetof(struct sockaddr_un, sun_path) + 1 + (key - name);
}

/// Saves the recorder's address early, since the job may change its environment later.
static void find_recorder(void) {
    if (!recorder_bytes) set_recorder(getenv(ADDRESS_VARIABLE));
}

/// Distinguishes a process from those that it was forked from. The kernel zeroes this page in every child, however the
/// child was created.
static struct process {
    __u64 generation;
    __u32 has_allowed_access;
    /// The thread buffers of threads that have ended.
    struct thread *spare_buffers[SPARE_BUFFERS];
} *process;

struct reply {
    struct recorder_reply content;
    int count, descriptors[MAX_DESCRIPTORS];
    /// The `errno` if the reply is missing or truncated for a reason that the recorder cannot know.
    int error;
};

static void close_reply(const struct reply *reply) {
    for (int nth = 0; nth < reply->count; nth++) system_call(SYS_close, reply->descriptors[nth]);
}

/// Uses raw system calls: the C library's wrappers are thread cancellation points, and samples would blame them.
static struct reply send_request(struct recorder_request request) {
    struct reply reply = {{ANSWER_FAILED}};
    if (!recorder_bytes) return reply;
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection < 0) return (struct reply){{ANSWER_FAILED}, .error = errno};
    request.pid = getpid(), request.tid = syscall(SYS_gettid);
    memcpy(request.key, recorder_key, KEY_BYTES);
    struct timeval timeout = {REPLY_TIMEOUT_SECONDS};
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof reply.descriptors)];
    } control = {};
    struct iovec content = {&reply.content, sizeof reply.content};
    struct msghdr message = {
        .msg_iov = &content, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    if (RETRY(SYS_connect, connection, &recorder, recorder_bytes) < 0 ||
        RETRY(SYS_sendto, connection, &request, sizeof request, MSG_NOSIGNAL, 0, 0) < 0 ||
        RETRY(SYS_recvmsg, connection, &message, MSG_CMSG_CLOEXEC) < 0) {
        reply.error = errno;
    } else if (control.header.cmsg_type == SCM_RIGHTS) {
        reply.count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        reply.count = reply.count < MAX_DESCRIPTORS ? reply.count : MAX_DESCRIPTORS;
        memcpy(reply.descriptors, CMSG_DATA(&control.header), sizeof reply.descriptors);
        struct ucred peer = {};
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
        recorder_pid = peer.pid;
    }
    system_call(SYS_close, connection);
    if (!(message.msg_flags & MSG_CTRUNC)) return reply;
    close_reply(&reply);
    return (struct reply){{ANSWER_FAILED}, .error = EMFILE};
}

/// Tells the recorder, once, that calls of this process go unrecorded. If no socket can be opened, the control block
/// carries the report.
COLD void report_fault(int error) {
    static pid_t reported;
    pid_t pid = getpid();
    if (exchange_relaxed(&reported, pid) == pid) return;
    if (!send_request((struct recorder_request){.purpose = PURPOSE_FAULT, .detail = error}).error || !control_block) return;
    // The count only reserves a slot. The recorder reads the slots when the job has ended.
    __u32 nth = fetch_add_relaxed(&control_block->fault_count, 1);
    if (nth < MAX_FAULTS) control_block->faults[nth] = (struct fault){pid, error};
}

static struct reply ask_recorder(enum purpose purpose, __u32 detail) {
    struct reply reply = send_request((struct recorder_request){.purpose = purpose, .detail = detail});
    if (reply.error && purpose != PURPOSE_EXIT) report_fault(reply.error);
    return reply;
}

/// Where Yama lets only ancestors access a process's memory, this allows the recorder to. It happens once, and before
/// MPI is initialised, which may replace the exception with a wider one.
static void allow_recorder_access(void) {
    if (recorder_pid && !exchange_relaxed(&process->has_allowed_access, 1))
        system_call(SYS_prctl, PR_SET_PTRACER, recorder_pid);
}

/// Sends a warning, which appears in rtrace's summary.
__attribute__((format(printf, 1, 2))) COLD void warn(const char *format, ...) {
    KEEP_ERRNO;
    struct recorder_request request = {.purpose = PURPOSE_WARNING};
    va_list values;
    va_start(values, format);
    vsnprintf((char *)request.text, sizeof request.text, format, values);
    va_end(values);
    send_request(request);
}

/// Declares a reply whose descriptors are closed at the end of the enclosing block.
#define REPLY ON_SCOPE_EXIT(close_reply) const struct reply

/// Like `mmap`, but returns null on failure. Libraries such as UCX intercept `mmap` itself, and may then take locks.
static void *map_at(void *address, int descriptor, __u64 offset, __u64 bytes, int protection, int flags) {
    long memory = system_call(SYS_mmap, address, bytes, protection, flags, descriptor, offset);
    if (memory < 0) errno = -memory;
    return memory < 0 ? 0 : (void *)memory;
}

static void *map(int descriptor, __u64 bytes, int protection, int flags) {
    return map_at(0, descriptor, 0, bytes, protection, flags);
}

static void unmap(void *memory, __u64 bytes) { system_call(SYS_munmap, memory, bytes); }

static __u64 length_of(int descriptor) { return system_call(SYS_lseek, descriptor, 0, SEEK_END); }

/// Maps the control block and the marks from the last descriptors of a reply, which start at `first`.
static int map_shared_memory(const struct reply *reply, int first) {
    if (reply->count <= first) return 0;
    const int *given = reply->descriptors + first, has_marks = reply->count > first + 1;
    if (!marks && has_marks) marks = map(given[1], MARKS * sizeof *marks, PROT_READ | PROT_WRITE, MAP_SHARED);
    if (!control_block && (marks || !has_marks))
        control_block = map(given[0], sizeof *control_block, PROT_READ | PROT_WRITE, MAP_SHARED);
    return control_block != 0;
}

static int prepare_process(void) {
    if (process) return 1;
    void *page = map(-1, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
    if (page && !madvise(page, PAGE_BYTES, MADV_WIPEONFORK)) process = page;
    return process != 0;
}
