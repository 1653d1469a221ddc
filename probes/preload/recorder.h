// SPDX-License-Identifier: MIT OR GPL-2.0
// Asks the recorder for shared memory. No descriptor stays open, and nothing is printed if there is no recorder.
#pragma once
#include <pthread.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "platform.h"

#define MAX_DESCRIPTORS 3
/// The recorder may be reading the files of many ranks.
#define ANSWER_SECONDS 120
#define RETRY(call)                                      \
    ({                                                   \
        long outcome;                                    \
        while ((outcome = (call)) < 0 && errno == EINTR) \
            ;                                            \
        outcome;                                         \
    })

static struct sockaddr_un recorder = {AF_UNIX};
static socklen_t recorder_bytes;
static __u8 recorder_key[KEY_BYTES];

/// The job may change its environment later.
static void find_recorder(void) {
    const char *name = getenv(ADDRESS_VARIABLE), *key = name ? strchr(name, ':') : 0;
    if (recorder_bytes || !key || key - name >= sizeof recorder.sun_path - 1 || strlen(key + 1) != KEY_BYTES) return;
    memcpy(recorder.sun_path + 1, name, key - name);
    memcpy(recorder_key, key + 1, KEY_BYTES);
    recorder_bytes = offsetof(struct sockaddr_un, sun_path) + 1 + (key - name);
}

struct answer {
    int count, descriptors[MAX_DESCRIPTORS];
    /// Why it is missing or cut short, if the recorder does not know that.
    int error;
};

static void close_answer(const struct answer *answer) {
    for (int nth = 0; nth < answer->count; nth++) syscall(SYS_close, answer->descriptors[nth]);
}

/// By system calls, since the C library's functions for them are points at which a thread can be cancelled.
static struct answer exchange(struct hello hello) {
    struct answer answer = {};
    if (!recorder_bytes) return answer;
    int line = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (line < 0) return (struct answer){.error = errno};
    hello.pid = getpid(), hello.tid = syscall(SYS_gettid);
    memcpy(hello.key, recorder_key, KEY_BYTES);
    struct timeval timeout = {ANSWER_SECONDS};
    setsockopt(line, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(line, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof answer.descriptors)];
    } control = {};
    struct iovec byte = {&(char){0}, 1};
    struct msghdr message = {
        .msg_iov = &byte, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    if (RETRY(syscall(SYS_connect, line, &recorder, recorder_bytes)) < 0 ||
        RETRY(syscall(SYS_sendto, line, &hello, sizeof hello, MSG_NOSIGNAL, 0, 0)) < 0 ||
        RETRY(syscall(SYS_recvmsg, line, &message, MSG_CMSG_CLOEXEC)) < 0) {
        answer.error = errno;
    } else if (control.header.cmsg_type == SCM_RIGHTS) {
        answer.count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        answer.count = answer.count < MAX_DESCRIPTORS ? answer.count : MAX_DESCRIPTORS;
        memcpy(answer.descriptors, CMSG_DATA(&control.header), sizeof answer.descriptors);
    }
    syscall(SYS_close, line);
    if (!(message.msg_flags & MSG_CTRUNC)) return answer;
    close_answer(&answer);
    return (struct answer){.error = EMFILE};
}

/// Tells the recorder that calls of this process go unrecorded. The control block serves where no socket can be had.
COLD void report_fault(int error) {
    static pid_t reported;
    pid_t pid = getpid();
    if (__atomic_exchange_n(&reported, pid, __ATOMIC_RELAXED) == pid) return;
    if (!exchange((struct hello){.purpose = PURPOSE_FAULT, .detail = error}).error || !control_block) return;
    __u32 nth = __sync_fetch_and_add(&control_block->fault_count, 1);
    if (nth < MAX_FAULTS) control_block->faults[nth] = (struct fault){pid, error};
}

static struct answer ask(enum purpose purpose, __u32 detail) {
    struct answer answer = exchange((struct hello){.purpose = purpose, .detail = detail});
    if (answer.error && purpose != PURPOSE_EXIT) report_fault(answer.error);
    return answer;
}

/// It appears in the summary.
__attribute__((format(printf, 1, 2))) COLD void warn(const char *format, ...) {
    KEEP_ERRNO;
    struct hello hello = {.purpose = PURPOSE_WARNING};
    va_list values;
    va_start(values, format);
    vsnprintf((char *)hello.warning, sizeof hello.warning, format, values);
    va_end(values);
    exchange(hello);
}

#define ANSWER ON_LEAVING(close_answer) const struct answer

/// Null if it fails.
static void *map(int descriptor, __u64 bytes, int protection, int flags) {
    void *memory = mmap(0, bytes, protection, flags, descriptor, 0);
    return memory == MAP_FAILED ? 0 : memory;
}

static __u64 length_of(int descriptor) { return lseek(descriptor, 0, SEEK_END); }
