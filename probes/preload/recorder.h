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
/// The timeout is long, because the recorder may be busy reading the files of many ranks.
#define REPLY_TIMEOUT_SECONDS 120
#define RETRY(call)                                       \
    ({                                                    \
        long outcome;                                     \
        while ((outcome = (call)) < 0 && errno == EINTR); \
        outcome;                                          \
    })

static struct sockaddr_un recorder = {AF_UNIX};
static socklen_t recorder_bytes;
static __u8 recorder_key[KEY_BYTES];

/// Saves the recorder's address early, since the job may change its environment later.
static void find_recorder(void) {
    const char *name = getenv(ADDRESS_VARIABLE), *key = name ? strchr(name, ':') : 0;
    if (recorder_bytes || !key || key - name >= sizeof recorder.sun_path - 1 || strlen(key + 1) != KEY_BYTES) return;
    memcpy(recorder.sun_path + 1, name, key - name);
    memcpy(recorder_key, key + 1, KEY_BYTES);
    recorder_bytes = offsetof(struct sockaddr_un, sun_path) + 1 + (key - name);
}

struct reply {
    int count, descriptors[MAX_DESCRIPTORS];
    /// The `errno` if the reply is missing or truncated for a reason that the recorder cannot know.
    int error;
    /// The process that has bound the socket: the recorder, or its parent. 0 if it is in another PID namespace.
    pid_t owner;
};

static void close_reply(const struct reply *reply) {
    for (int nth = 0; nth < reply->count; nth++) syscall(SYS_close, reply->descriptors[nth]);
}

/// Uses raw system calls, because the C library's wrappers are thread cancellation points.
static struct reply send_request(struct recorder_request request) {
    struct reply reply = {};
    if (!recorder_bytes) return reply;
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connection < 0) return (struct reply){.error = errno};
    request.pid = getpid(), request.tid = syscall(SYS_gettid);
    memcpy(request.key, recorder_key, KEY_BYTES);
    struct timeval timeout = {REPLY_TIMEOUT_SECONDS};
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof reply.descriptors)];
    } control = {};
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {
        .msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    if (RETRY(syscall(SYS_connect, connection, &recorder, recorder_bytes)) < 0 ||
        RETRY(syscall(SYS_sendto, connection, &request, sizeof request, MSG_NOSIGNAL, 0, 0)) < 0 ||
        RETRY(syscall(SYS_recvmsg, connection, &message, MSG_CMSG_CLOEXEC)) < 0) {
        reply.error = errno;
    } else if (control.header.cmsg_type == SCM_RIGHTS) {
        reply.count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        reply.count = reply.count < MAX_DESCRIPTORS ? reply.count : MAX_DESCRIPTORS;
        memcpy(reply.descriptors, CMSG_DATA(&control.header), sizeof reply.descriptors);
        struct ucred peer = {};
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
        reply.owner = peer.pid;
    }
    syscall(SYS_close, connection);
    if (!(message.msg_flags & MSG_CTRUNC)) return reply;
    close_reply(&reply);
    return (struct reply){.error = EMFILE};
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

/// Where Yama lets only ancestors read a process's memory, this allows the recorder to. It must come before MPI is
/// initialised, which may replace the exception with a wider one.
static void let_recorder_read(const struct reply *reply) {
    if (control_block && control_block->is_sampled && reply->owner) prctl(PR_SET_PTRACER, reply->owner);
}

/// Sends a warning, which appears in rtrace's summary.
__attribute__((format(printf, 1, 2))) COLD void warn(const char *format, ...) {
    KEEP_ERRNO;
    struct recorder_request request = {.purpose = PURPOSE_WARNING};
    va_list values;
    va_start(values, format);
    vsnprintf((char *)request.warning, sizeof request.warning, format, values);
    va_end(values);
    send_request(request);
}

/// Declares a reply whose descriptors are closed at the end of the enclosing block.
#define REPLY ON_SCOPE_EXIT(close_reply) const struct reply

/// Like `mmap`, but returns null on failure.
static void *map(int descriptor, __u64 bytes, int protection, int flags) {
    void *memory = mmap(0, bytes, protection, flags, descriptor, 0);
    return memory == MAP_FAILED ? 0 : memory;
}

static __u64 length_of(int descriptor) { return lseek(descriptor, 0, SEEK_END); }
